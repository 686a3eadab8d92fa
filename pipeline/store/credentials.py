"""API keys and device tokens. Only their digests are kept."""

import hashlib
import secrets
from typing import NamedTuple

import pyarrow as pa

from pipeline.clock import now_ms
from pipeline.errors import Conflict
from pipeline.store.clickhouse import Store
from pipeline.store.reading import LIMITS

DEVICE = "device"
"""The scope of a token."""

_COLUMNS = "digest, id, org, scope, device, incarnation, created_at"
_IN_FORCE = """
    SELECT digest, id, toString(org), toString(scope), device, incarnation, toUnixTimestamp64Milli(created_at)
    FROM credentials FINAL WHERE NOT revoked
"""


class Credential(NamedTuple):
    digest: str
    id: str
    org: str
    scope: str
    device: str = ""
    incarnation: int = 0
    created_ms: int = 0


def new_secret() -> str:
    return secrets.token_hex(24)


def digest_of(secret: str) -> str:
    """A secret is long and random, so a fast hash without salt is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


def add(
    store: Store, secret: str, org: str, scope: str, device: str = "", incarnation: int = 0
) -> Credential:
    new = Credential(digest_of(secret), secrets.token_hex(8), org, scope, device, incarnation, now_ms())
    if store.rows(
        "SELECT 1 FROM credentials WHERE digest = {digest:String} LIMIT 1", new._asdict(), **LIMITS
    ):
        raise Conflict("this token is in use or was revoked: choose another")
    _write(store, [new], revoked=False)
    return new


def revoke(store: Store, credentials: list[Credential]) -> None:
    if credentials:
        _write(store, credentials, revoked=True)


def apply_revocations(store: Store) -> None:
    """Revoke all that the control log has revoked. A restored table lacks what came after its backup."""
    revoked = " AND id IN (SELECT name FROM control_records WHERE kind = 'revocation')"
    revoke(store, _read(store.table(_IN_FORCE + revoked)))


def with_digests(store: Store, digests: list[str]) -> list[Credential]:
    given = pa.table({"digest": pa.array(digests, pa.string())})
    return _read(store.table(f"{_IN_FORCE} AND digest IN (SELECT digest FROM given)", given=given, **LIMITS))


def held_by(store: Store, org: str, device: str = "") -> list[Credential]:
    """A device's tokens, or with no device the organisation's API keys. Oldest first."""
    sql = _IN_FORCE + " AND org = {org:String} AND device = {device:String} ORDER BY created_at, id"
    return _read(store.table(sql, {"org": org, "device": device}, **LIMITS))


def revocation_mark(store: Store) -> int:
    """A number that changes whenever something is revoked."""
    sql = "SELECT sumDistinct(cityHash64(digest)) AS mark FROM credentials WHERE revoked"
    mark: int = store.rows(sql, **LIMITS)[0]["mark"]
    return mark


def _read(table: pa.Table) -> list[Credential]:
    return list(map(Credential, *(column.to_pylist() for column in table.columns)))


def _write(store: Store, credentials: list[Credential], *, revoked: bool) -> None:
    *columns, created_ms = zip(*credentials, strict=True)
    rows = pa.table(
        [*map(pa.array, columns), pa.array(created_ms, pa.timestamp("ms", "UTC"))], _COLUMNS.split(", ")
    )
    store.insert(
        f"INSERT INTO credentials ({_COLUMNS}, revoked)",
        rows.append_column("revoked", pa.repeat(int(revoked), len(rows))),
    )

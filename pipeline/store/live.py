"""The latest values that moved between two commits."""

from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from pipeline.store.clickhouse import Store
from pipeline.store.reading import bounded_table, of_keys
from pipeline.store.sql.accounts import checkpoints
from pipeline.store.sql.deletions import NOT_DELETED
from pipeline.store.sql.devices import latest_values
from pipeline.store.sql.state import DEVICE, NEW, WITH

Commits: TypeAlias = tuple[int, ...]
"""Each partition's last committed batch. Empty stands for the beginning."""

_IS_NEW = """(
    batch > {oldest:UInt64} AND batch > {since:Array(UInt64)}[partition + 1]
    AND batch <= {upto:Array(UInt64)}[partition + 1]
)"""
_RESERVED_BYTES = 64 << 10


class Limits(NamedTuple):
    """Past `values` or `bytes` a read raises `TooLarge`, and past `seconds`, `Unavailable`."""

    values: int
    bytes: int
    seconds: float


def last_commits(store: Store) -> Commits:
    table = store.table(f"{WITH} SELECT partition, batch FROM ({checkpoints()})")
    batches = dict(zip(table["partition"].to_pylist(), table["batch"].to_pylist(), strict=True))
    return tuple(batches.get(partition, 0) for partition in range(max(batches, default=0) + 1))


def moved_on_devices(
    store: Store,
    devices: Collection[tuple[str, str]],
    keys: Collection[str],
    since: Commits,
    upto: Commits,
    limits: Limits,
) -> pa.Table:
    """`org`, `device`, `key`, `ts`, `number` and `text` (JSON, or empty for a number), one row a series.

    A device is its organisation and its id. No `keys` means all.
    """
    sql = _query("(org, device) IN (SELECT org, device FROM given)", keys)
    given = pa.table(list(zip(*devices, strict=True)), names=["org", "device"])
    return _read(store, sql, _between(since, upto) | {"keys": list(keys)}, limits, given)


def moved_in_org(
    store: Store, org: str, keys: Collection[str], since: Commits, upto: Commits, limits: Limits
) -> pa.Table:
    """The same, for all of an organisation's devices."""
    sql = _query("org = {org:String}", keys)
    return _read(store, sql, _between(since, upto) | {"org": org, "keys": list(keys)}, limits)


def _query(watched: str, keys: Collection[str]) -> str:
    """A series has moved if its best row is new. Older rows matter only where a new one may not be the best.

    Where a compaction has stored a row from after `upto`, the series is left to the next read.
    """
    doubtful = f"""
        SELECT {DEVICE} FROM head
        WHERE kind = 'reading' AND moves_latest = 'perhaps' AND {NEW} AND {_IS_NEW} AND {watched}
        UNION ALL
        SELECT {DEVICE} FROM latest_values WHERE {_IS_NEW} AND {watched}
    """
    rows = f"{watched} AND ({_IS_NEW} OR ({DEVICE}) IN ({doubtful}))"
    best = latest_values(rows, of_keys(keys), in_head="batch <= {upto:Array(UInt64)}[partition + 1]")
    return f"""
        {WITH} SELECT org, device, key, ms AS ts, value AS number, text FROM ({best})
        WHERE {_IS_NEW} AND {NOT_DELETED}
    """


def _read(
    store: Store, sql: str, parameters: dict[str, Any], limits: Limits, given: pa.Table | None = None
) -> pa.Table:
    settings = {"max_result_rows": limits.values, "max_execution_time": limits.seconds}
    # ClickHouse counts the memory that it has reserved, which can be twice what the rows take.
    return bounded_table(store, sql, parameters, 2 * limits.bytes + _RESERVED_BYTES, given, **settings)


def _between(since: Commits, upto: Commits) -> dict[str, Any]:
    """`oldest` adds nothing to the meaning: it is what the index on `batch` can use."""
    padded = since + (0,) * len(upto)
    oldest = min((old for old, new in zip(padded, upto, strict=False) if old != new), default=0)
    return {"since": list(since), "upto": list(upto), "oldest": oldest}

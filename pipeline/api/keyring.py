"""Whose a secret is.

Secrets that were found are remembered until anything is revoked, which one small query tells. So a fleet
costs ClickHouse that query every two seconds, however many tokens it has. A wrong secret is never remembered.
"""

import hmac
import math
import time

from pipeline.api.rounds import Rounds
from pipeline.errors import Refused
from pipeline.settings import Settings, required
from pipeline.store import credentials
from pipeline.store.clickhouse import Store
from pipeline.store.credentials import Credential, digest_of

ADMIN = Credential("", "admin", "", "admin")

_TRUST_SECONDS = 2
_MOST_REMEMBERED = 200_000
_MIN_ADMIN_CHARACTERS = 24
_MIN_ADMIN_VARIETY = 8


class Keyring:
    def __init__(self, settings: Settings, store: Store) -> None:
        admin_key = required(settings.api_key, "api_key").get_secret_value()
        plain = admin_key.isascii() and admin_key.isprintable() and " " not in admin_key
        if not plain or len(admin_key) < _MIN_ADMIN_CHARACTERS or len(set(admin_key)) < _MIN_ADMIN_VARIETY:
            raise Refused(
                f"TIDEMARK_API_KEY must be {_MIN_ADMIN_CHARACTERS} or more random ASCII characters "
                "without spaces: make one with `openssl rand -hex 24`"
            )
        self._admin_digest = digest_of(admin_key)
        self._store = store
        self._known: dict[str, Credential] = {}
        self._mark = 0
        self._trusted_until = -math.inf
        self._lookups: Rounds[str, dict[str, Credential]] = Rounds(self._look_up)

    async def find(self, secret: str) -> Credential | None:
        digest = digest_of(secret)
        if hmac.compare_digest(digest, self._admin_digest):
            return ADMIN
        if time.monotonic() < self._trusted_until and (known := self._known.get(digest)):
            return known
        return (await self._lookups.ask(digest)).get(digest)

    async def refresh(self) -> None:
        """After a revocation, so that this process honours it at once."""
        await self._lookups.ask("")

    def _look_up(self, digests: list[str]) -> dict[str, Credential]:
        asked_at, mark = time.monotonic(), credentials.revocation_mark(self._store)
        if mark != self._mark or len(self._known) > _MOST_REMEMBERED:
            self._known, self._mark = {}, mark
        self._trusted_until = asked_at + _TRUST_SECONDS
        if missing := [digest for digest in digests if digest not in self._known]:
            self._known |= {each.digest: each for each in credentials.with_digests(self._store, missing)}
        return self._known

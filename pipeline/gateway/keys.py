"""Whose a secret is.

Secrets that were found are trusted until anything is revoked, which one small query tells. So a fleet costs
ClickHouse that query every two seconds, however many tokens it has. While ClickHouse does not answer, the
control topic vouches for them instead, for the same two seconds at a time. A wrong secret is not remembered.
"""

import asyncio
import hmac
import math
import time
from contextlib import suppress

from pipeline.control.log import ControlLog
from pipeline.control.pending_revocations import Ahead, PendingRevocations
from pipeline.errors import Refused, TidemarkError
from pipeline.gateway.coalescer import Coalescer
from pipeline.settings import Settings, required
from pipeline.store import credentials
from pipeline.store.clickhouse import Store
from pipeline.store.credentials import Credential, digest_of

ADMIN = Credential("", "admin", "", "admin")

_TRUST_SECONDS = 2
_PATIENCE_SECONDS = 0.5
_MOST_REMEMBERED = 200_000
_MIN_ADMIN_CHARACTERS = 24
_MIN_ADMIN_VARIETY = 8


class KeyCache:
    def __init__(self, settings: Settings, store: Store, control: ControlLog) -> None:
        admin_key = required(settings.api_key, "api_key").get_secret_value()
        plain = admin_key.isascii() and admin_key.isprintable() and " " not in admin_key
        if not plain or len(admin_key) < _MIN_ADMIN_CHARACTERS or len(set(admin_key)) < _MIN_ADMIN_VARIETY:
            raise Refused(
                f"TIDEMARK_API_KEY must be {_MIN_ADMIN_CHARACTERS} or more random ASCII characters "
                "without spaces: make one with `openssl rand -hex 24`"
            )
        self._admin_digest = digest_of(admin_key)
        self._store, self._control, self._lookout = store, control, PendingRevocations(settings, control)
        self._remembered: dict[str, Credential] = {}
        self._confirmed: dict[str, Credential] = {}
        """Those that ClickHouse has shown since the mark last changed."""
        self._mark = 0
        self._ahead = Ahead(set(), set())
        self._confirmed_until = self._vouched_until = -math.inf
        self._lookups: Coalescer[str, dict[str, Credential]] = Coalescer(self._look_up)
        self._looks_ahead: Coalescer[None, None] = Coalescer(self._look_ahead)

    async def find(self, secret: str) -> Credential | None:
        digest = digest_of(secret)
        if hmac.compare_digest(digest, self._admin_digest):
            return ADMIN
        found = self._confirmed.get(digest) if time.monotonic() < self._confirmed_until else None
        found = found or await self._find_again(digest) or (await self._lookups.ask(digest)).get(digest)
        return found if found and found.id not in self._control.state.revoked_ids else None

    async def _find_again(self, digest: str) -> Credential | None:
        """A remembered secret, if either engine speaks for it. None leaves the last word to ClickHouse."""
        if not (known := self._remembered.get(digest)):
            return None
        if time.monotonic() >= self._vouched_until:
            with suppress(TidemarkError, TimeoutError):
                return (await asyncio.wait_for(self._lookups.ask(digest), _PATIENCE_SECONDS)).get(digest)
            with suppress(TidemarkError, TimeoutError):
                await asyncio.wait_for(self._looks_ahead.ask(None), _TRUST_SECONDS)
        ahead = self._ahead
        in_doubt = known.id in ahead.revoked_ids or (known.org, known.device) in ahead.deleted_devices
        return known if time.monotonic() < self._vouched_until and not in_doubt else None

    def _look_up(self, digests: list[str]) -> dict[str, Credential]:
        asked_at, mark = time.monotonic(), credentials.revocation_mark(self._store)
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered, self._confirmed = {}, {}
        if mark != self._mark:
            self._confirmed, self._mark = {}, mark
        self._confirmed_until = asked_at + _TRUST_SECONDS
        if missing := [digest for digest in digests if digest not in self._confirmed]:
            found = {each.digest: each for each in credentials.with_digests(self._store, missing)}
            self._confirmed |= found
            self._remembered |= found
            for digest in set(missing) - found.keys():
                self._remembered.pop(digest, None)
        return self._confirmed

    def _look_ahead(self, _: object) -> None:
        asked_at = time.monotonic()
        self._ahead = self._lookout.look()
        self._vouched_until = asked_at + _TRUST_SECONDS

"""Find the credential that an API key or a device token stands for.

A cached key is trusted until anything is revoked, which one small query tells. So a fleet costs ClickHouse
that query every two seconds, however many tokens it has. While ClickHouse does not answer, the control topic
is checked for revocations instead, just as often. A wrong secret is never cached.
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
from pipeline.gateway.key_cache import CachedKey, KeyCache
from pipeline.settings import Settings, required
from pipeline.store import credentials
from pipeline.store.clickhouse import Store
from pipeline.store.credentials import Credential, digest_of

ADMIN = Credential("", "admin", "", "admin")

_TRUST_SECONDS = 2
_LOOKUP_TIMEOUT_SECONDS = 0.5
_MIN_ADMIN_CHARACTERS = 24
_MIN_ADMIN_VARIETY = 8


class Authenticator:
    def __init__(self, settings: Settings, store: Store, control: ControlLog) -> None:
        admin_key = required(settings.api_key, "api_key").get_secret_value()
        plain = admin_key.isascii() and admin_key.isprintable() and " " not in admin_key
        if not plain or len(admin_key) < _MIN_ADMIN_CHARACTERS or len(set(admin_key)) < _MIN_ADMIN_VARIETY:
            raise Refused(
                f"TIDEMARK_API_KEY must be {_MIN_ADMIN_CHARACTERS} or more random ASCII characters "
                "without spaces: make one with `openssl rand -hex 24`"
            )
        self._admin_digest = digest_of(admin_key)
        self._store, self._control, self._cache = store, control, KeyCache()
        self._pending_revocations = PendingRevocations(settings, control)
        self._pending = Ahead(set(), set())
        self._mark = 0
        self._mark_valid_until = self._pending_valid_until = -math.inf
        self._lookups: Coalescer[str, dict[str, Credential]] = Coalescer(self._look_up)
        self._pending_reads: Coalescer[None, None] = Coalescer(self._read_pending)

    async def find(self, secret: str) -> Credential | None:
        digest = digest_of(secret)
        if hmac.compare_digest(digest, self._admin_digest):
            return ADMIN
        found = None
        if cached := self._cache.get(digest):
            current = time.monotonic() < self._mark_valid_until and cached.revocation_mark == self._mark
            found = cached.credential if current else await self._check_again(cached.credential)
        found = found or (await self._lookups.ask(digest)).get(digest)
        return found if found and found.id not in self._control.state.revoked_ids else None

    async def _check_again(self, known: Credential) -> Credential | None:
        """The credential, if either engine shows that it still holds. After None, ClickHouse must decide."""
        if time.monotonic() >= self._pending_valid_until:
            with suppress(TidemarkError, TimeoutError):
                found = await asyncio.wait_for(self._lookups.ask(known.digest), _LOOKUP_TIMEOUT_SECONDS)
                return found.get(known.digest)
            with suppress(TidemarkError, TimeoutError):
                await asyncio.wait_for(self._pending_reads.ask(None), _TRUST_SECONDS)
        pending = self._pending
        in_doubt = known.id in pending.revoked_ids or (known.org, known.device) in pending.deleted_devices
        return known if time.monotonic() < self._pending_valid_until and not in_doubt else None

    def _look_up(self, digests: list[str]) -> dict[str, Credential]:
        asked_at, mark = time.monotonic(), credentials.revocation_mark(self._store)
        self._mark, self._mark_valid_until = mark, asked_at + _TRUST_SECONDS
        cached = filter(None, map(self._cache.get, digests))
        found = {each.credential.digest: each.credential for each in cached if each.revocation_mark == mark}
        if missing := [digest for digest in digests if digest not in found]:
            found |= {each.digest: each for each in credentials.with_digests(self._store, missing)}
            for digest in missing:
                if digest in found:
                    self._cache.put(CachedKey(found[digest], mark))
                else:
                    self._cache.remove(digest)
        return found

    def _read_pending(self, _: object) -> None:
        asked_at = time.monotonic()
        self._pending = self._pending_revocations.look()
        self._pending_valid_until = asked_at + _TRUST_SECONDS

"""A plan's monthly messages.

The store's count lags behind Kafka, so each process adds what it has let through itself. With one process the
quota is exact. With several it can be passed by what the others took in the last few seconds.
"""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass

from pipeline.clock import SECOND_MS, month_of, now_ms
from pipeline.control.events import Org
from pipeline.errors import Refused, Unavailable
from pipeline.gateway.coalescer import Coalescer
from pipeline.store import accounts
from pipeline.store.clickhouse import Store

_RECOUNT_SECONDS = 2
_RECOUNT_TIMEOUT_SECONDS = 1


class QuotaExceeded(Refused):
    def __init__(self, message: str, retry_seconds: int) -> None:
        super().__init__(message)
        self.retry_seconds = retry_seconds
        """Until the next month begins."""


@dataclass
class Tally:
    month_end_ms: int
    messages: int = 0
    recount_at: float = -math.inf


class Quotas:
    def __init__(self, store: Store) -> None:
        self._tallies: dict[str, Tally] = {}
        self._counts: Coalescer[str, dict[str, int]] = Coalescer(
            lambda orgs: accounts.messages_since(store, orgs, month_of(now_ms())[0])
        )

    async def take(self, org: Org) -> Tally:
        """Count one message, or raise `QuotaExceeded`. The caller undoes that if it is not sent."""
        now, tally = now_ms(), self._tallies.get(org.id)
        if tally is None or now >= tally.month_end_ms:
            tally = self._tallies[org.id] = Tally(month_of(now)[1])
        if org.monthly_messages is not None:
            if time.monotonic() > tally.recount_at:
                await self._recount(org.id, tally)
            if tally.messages >= org.monthly_messages:
                raise QuotaExceeded(
                    f"{org.id!r} has sent the {org.monthly_messages:,} messages a month of its plan",
                    (tally.month_end_ms - now) // SECOND_MS + 1,
                )
        tally.messages += 1
        return tally

    async def _recount(self, org: str, tally: Tally) -> None:
        with suppress(Unavailable, TimeoutError):  # Kafka can take messages while ClickHouse is away.
            stored = await asyncio.wait_for(self._counts.ask(org), _RECOUNT_TIMEOUT_SECONDS)
            tally.messages = max(tally.messages, stored.get(org, 0))
        tally.recount_at = time.monotonic() + _RECOUNT_SECONDS

"""Wait for a worker to commit a message. One query serves all who wait."""

import asyncio
from contextlib import suppress
from functools import partial

from pipeline.errors import TidemarkError, Unavailable
from pipeline.gateway.coalescer import Coalescer
from pipeline.store.clickhouse import Store
from pipeline.store.receipts import Receipt, read_receipts

_POLL_SECONDS = 0.05


class NotCommitted(TidemarkError):
    """Kafka has the message, so it must not be sent again, but no worker has committed it yet."""


class CommitWaiter:
    def __init__(self, store: Store, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        self._polls: Coalescer[str, dict[str, Receipt]] = Coalescer(
            partial(read_receipts, store), _POLL_SECONDS
        )

    async def wait_for(self, receipt: str) -> Receipt:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._wait_seconds):
                while True:
                    with suppress(Unavailable):  # It would make the sender resend what Kafka has.
                        if found := (await self._polls.ask(receipt)).get(receipt):
                            return found
        raise NotCommitted(
            f"Kafka has the message, but no worker has committed it in {self._wait_seconds:g} s: "
            "do not resend it"
        )

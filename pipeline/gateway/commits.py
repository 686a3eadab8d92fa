"""Wait for a worker to commit a message. One query serves all who wait."""

import asyncio
from contextlib import suppress
from functools import partial

from pipeline.errors import TidemarkError, Unavailable
from pipeline.gateway.coalescer import Coalescer
from pipeline.store.clickhouse import Store
from pipeline.store.receipts import Receipt, read_receipts

_WAIT_SECONDS = 30
_POLL_SECONDS = 0.05


class NotCommitted(TidemarkError):
    """Kafka has the message, so it must not be sent again, but no worker has committed it yet."""


class Commits:
    def __init__(self, store: Store) -> None:
        self._polls: Coalescer[str, dict[str, Receipt]] = Coalescer(
            partial(read_receipts, store), _POLL_SECONDS
        )

    async def wait_for(self, receipt: str) -> Receipt:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                while True:
                    with suppress(Unavailable):  # A 503 would ask for the message again, and Kafka has it.
                        if found := (await self._polls.ask(receipt)).get(receipt):
                            return found
        raise NotCommitted(
            f"Kafka has the message, but no worker has committed it in {_WAIT_SECONDS} s: do not resend it"
        )

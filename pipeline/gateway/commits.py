"""Wait for a worker to commit a message. One query serves all who wait."""

import asyncio
from contextlib import suppress
from functools import partial

from pipeline.api.errors import ApiError
from pipeline.errors import Unavailable
from pipeline.gateway.coalescer import Rounds
from pipeline.store.clickhouse import Store
from pipeline.store.receipts import Receipt, read_receipts

_WAIT_SECONDS = 30
_POLL_SECONDS = 0.05


class Commits:
    def __init__(self, store: Store) -> None:
        self._polls: Rounds[str, dict[str, Receipt]] = Rounds(partial(read_receipts, store), _POLL_SECONDS)

    async def wait_for(self, receipt: str) -> Receipt:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                while True:
                    with suppress(Unavailable):  # A 503 would ask for the message again, and Kafka has it.
                        if found := (await self._polls.ask(receipt)).get(receipt):
                            return found
        raise ApiError(
            504,
            "not_committed",
            f"Kafka has the message, but no worker has committed it in {_WAIT_SECONDS} s: do not resend it",
        )

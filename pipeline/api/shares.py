"""Divide something that an API process has a limited amount of among the organisations that want it.

There is one rule: an organisation may take more only while that leaves it with no more than was free. So one
organisation alone gets half of the places, a second gets half of the rest, and so on. Some are always left
for a newcomer, without any being set aside for organisations that are idle.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

from pipeline import metrics
from pipeline.errors import Unavailable

T = TypeVar("T")

MAX_WAIT_SECONDS = 30


class Shares:
    """Use it from the event loop only.

    `what` names the places, in the plural, for a refusal: "exports". `max_waiting` is how many of one
    organisation's requests may queue for a place. Organisations that wait are served in turn, and a request
    that has waited for `MAX_WAIT_SECONDS` is refused.
    """

    def __init__(self, what: str, total: int, max_waiting: int = 0) -> None:
        self._what, self._total, self._max_waiting = what, total, max_waiting
        self._free, self._refusals = total, metrics.share_refusals.labels(what)
        self._held: dict[str, int] = {}
        self._queues: OrderedDict[str, deque[asyncio.Future[None]]] = OrderedDict()

    def has_room(self, org: str, amount: int = 1) -> bool:
        return self._held.get(org, 0) + amount <= self._free

    def take(self, org: str, amount: int = 1) -> None:
        """Never waits: raises `Unavailable` if the organisation has its share already."""
        if not self.has_room(org, amount):
            raise self._refusal(org)
        self._held[org] = self._held.get(org, 0) + amount
        self._free -= amount

    def release(self, org: str, amount: int = 1) -> None:
        self._free += amount
        if left := self._held.pop(org, 0) - amount:
            self._held[org] = left
        if org in self._queues:
            self._queues.move_to_end(org)
        while self._queues and (next_org := next(filter(self.has_room, self._queues), None)) is not None:
            waiter = self._queues[next_org][0]
            self._queues.move_to_end(next_org)
            self._leave_queue(next_org, waiter)
            if not waiter.cancelled():
                self.take(next_org)
                waiter.set_result(None)

    @contextmanager
    def hold(self, org: str, amount: int = 1) -> Iterator[None]:
        """`take`, until the block ends."""
        self.take(org, amount)
        try:
            yield
        finally:
            self.release(org, amount)

    @asynccontextmanager
    async def turn(self, org: str) -> AsyncIterator[None]:
        """Wait for one place, and hold it until the block ends. Raises `Unavailable` if the queue is full."""
        await self._wait(org)
        try:
            yield
        finally:
            self.release(org)

    async def run(self, org: str, work: Callable[[], T]) -> T:
        """Call `work` in a thread, in the organisation's turn."""
        await self._wait(org)
        running = asyncio.get_running_loop().run_in_executor(None, work)
        # A thread cannot be cancelled, so the place stays taken until it ends, even if the caller has gone.
        running.add_done_callback(lambda _: self.release(org))
        return await asyncio.shield(running)

    async def _wait(self, org: str) -> None:
        if self.has_room(org) or len(self._queues.get(org, ())) >= self._max_waiting:
            self.take(org)
            return
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(org, deque()).append(waiter)
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                await waiter
        except (asyncio.CancelledError, TimeoutError) as error:
            if not waiter.cancelled():  # It was given the place just before.
                self.release(org)
            elif waiter in self._queues.get(org, ()):
                self._leave_queue(org, waiter)
            if isinstance(error, TimeoutError):
                raise self._refusal(org) from None
            raise

    def _leave_queue(self, org: str, waiter: asyncio.Future[None]) -> None:
        self._queues[org].remove(waiter)
        if not self._queues[org]:
            del self._queues[org]

    def _refusal(self, org: str) -> Unavailable:
        self._refusals.inc()
        return Unavailable(
            f"the organisation {org!r} has its share of this server's {self._what} "
            f"({self._held.get(org, 0):,} of {self._total:,}, with {self._free:,} left for others): "
            "try again shortly"
        )

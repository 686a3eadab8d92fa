"""The Faust application: one agent decodes a fetch while the other stores the one before."""

import asyncio
import time
from collections.abc import AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import faust
import numpy as np
import pyarrow as pa
from faust.app.base import BootStrategy

from pipeline import metrics
from pipeline.batch.decoded_batch import DecodedBatch, read_slices
from pipeline.broker.topics import MESSAGES, group_id, topic_name
from pipeline.control.owners import WindowRequest
from pipeline.errors import Refused, Unavailable
from pipeline.messages.avro.decode import Registered
from pipeline.state.memory import Memory
from pipeline.worker.faust_internals import BatchConsumer, BatchTransport, TablesWithoutChangelogs
from pipeline.worker.fetches import Fetch
from pipeline.worker.processor import Processor
from pipeline.worker.services import Services
from pipeline.worker.tables import SeriesStore, SeriesTable
from pipeline.worker.windows import collect_memory, owns, read_windows

T = TypeVar("T")

_STALL_SECONDS = 300
_MOST_READS_WAITING = 8  # They take turns with batches. The database answers the rest.


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False
    enable_web = False


class Worker(faust.App):
    BootStrategy = _ConsumerOnly

    def __init__(self, services: Services, address: str) -> None:
        settings = services.settings
        super().__init__(
            group_id(settings),
            broker=[f"kafka://{server}" for server in str(settings.kafka).split(",")],
            value_serializer="raw",
            TableManager=TablesWithoutChangelogs,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,  # The owner epoch keeps a batch in flight from harming the next owner.
            stream_recovery_delay=0,
            web_enabled=False,
        )
        cast(Any, self.conf).tidemark = settings
        self.transport = BatchTransport(self.conf.broker, self, loop=self.loop)
        self.series = SeriesTable(self, name="series")
        self.tables.add(self.series)
        # Faust makes these on first use, and two threads that got there together would each make their own.
        self.fetcher = cast(BatchConsumer, self.consumer)
        self._series_store = cast(SeriesStore, self.series.data)
        self.processor = Processor(services, address, self._fresh_memory)
        self.failure: asyncio.Future[None] = self.loop.create_future()
        """Gets the exception that should end the process."""
        self._decoding, self._storing = ThreadPoolExecutor(1, "decode"), ThreadPoolExecutor(1, "store")
        self._services, self._address = services, address
        self._someone_is_behind = asyncio.Event()
        self._reads = asyncio.Semaphore(_MOST_READS_WAITING)
        metrics.window_events.set_function(lambda: self._memory.windows.rings.count.sum())
        metrics.table_bytes.set_function(lambda: self._memory.size_bytes)
        metrics.window_series.set_function(lambda: float(np.count_nonzero(self._memory.windows.rings.count)))

        decoded: Any = self.channel()

        @self.agent(self.topic(topic_name(settings, MESSAGES), acks=False), name="decode")
        async def decode(fetches: AsyncIterable[Fetch]) -> None:
            async for fetch in fetches:
                await decoded.put(
                    (fetch, await self._in(self._decoding, _read, fetch, self.processor.registered))
                )

        @self.agent(decoded, name="store")
        async def store(batches: AsyncIterable[tuple[Fetch, DecodedBatch | Unavailable | None]]) -> None:
            async for fetch, batch in batches:
                await self._in(self._storing, self.processor.store, fetch, batch)
                fetch.assignment.room.release()
                if any(point.behind for point in fetch.assignment.committed.values()):
                    self._someone_is_behind.set()

    @property
    def alive(self) -> bool:
        turned_at = self.fetcher.turned_at
        return not turned_at or self.fetcher.current is None or time.monotonic() - turned_at < _STALL_SECONDS

    @property
    def unready_because(self) -> str:
        assignment = self.fetcher.current
        if assignment is None:
            return self.processor.waiting_for or "joining the consumer group"
        if not assignment.partitions:  # It makes no attempt that could clear an earlier outage.
            return ""
        return self.processor.waiting_for or ("claiming partitions" if assignment.cursor is None else "")

    @property
    def maintains_database(self) -> bool:
        assignment = self.fetcher.current
        return assignment is not None and 0 in assignment.partitions

    async def windows(self, request: WindowRequest) -> pa.Table | None:
        """None unless they are sure to be current. It runs between batches, when memory equals the store."""
        if self._reads.locked() or not self._owns(request):
            return None
        async with self._reads:
            return await self._in(self._storing, self._read_windows, request)

    async def catch_up_for_ever(self) -> None:
        """Turns queue for the storing thread as batches do, so a batch waits for one at most."""
        while await self._someone_is_behind.wait():
            self._someone_is_behind.clear()
            while (pause_seconds := await self._in(self._storing, self.processor.catch_up)) is not None:
                await asyncio.sleep(pause_seconds)

    async def collect_for_ever(self) -> None:
        while True:
            await asyncio.sleep(self._services.settings.forget_period)
            await self._in(self._storing, lambda: collect_memory(self._memory, self._services.control.state))

    def fail(self, error: BaseException) -> None:
        self.processor.stopping.set()
        if not self.failure.done():
            self.failure.set_exception(error)

    async def on_first_start(self) -> None:
        """Faust would make a data folder in the working directory. A worker keeps nothing on disk."""

    async def finish_batch(self) -> None:
        self.processor.stopping.set()
        await self.loop.run_in_executor(self._storing, time.monotonic)  # Queues behind the batch in hand.

    @property
    def _memory(self) -> Memory:
        return self._series_store.memory

    def _fresh_memory(self) -> Memory:
        self._series_store.reset_state()
        return self._memory

    def _owns(self, request: WindowRequest) -> bool:
        state = self._services.control.state
        return not self.processor.stopping.is_set() and owns(
            request, self.fetcher.current, state, self._address
        )

    def _read_windows(self, request: WindowRequest) -> pa.Table | None:
        memory = self._memory
        if not self._owns(request):
            return None
        try:
            held = read_windows(self._services.store, self._services.control.state, memory, request)
        except (Unavailable, Refused):  # The database gives the answer, or the refusal.
            return None
        return held if self._memory is memory else None  # A rebalance empties the table from another thread.

    async def _in(self, thread: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await self.loop.run_in_executor(thread, work, *arguments)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self.fail(error)  # Faust would skip the event and carry on.
            raise


def _read(fetch: Fetch, registered: Registered | None) -> DecodedBatch | Unavailable | None:
    if not fetch.slices or fetch.assignment.revoked:
        return None
    with metrics.stage_duration.labels("decode").time():
        try:
            batch, fetch.assignment.fetch_bytes = read_slices(fetch.slices, registered)
        except Unavailable as outage:
            return outage
    return batch

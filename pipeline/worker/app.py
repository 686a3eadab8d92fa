"""The Faust application: one agent decodes a fetch while the other stores the one before."""

import asyncio
import time
from collections.abc import AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import faust
from faust.app.base import BootStrategy

from pipeline import metrics
from pipeline.batch.inbox import Inbox, read_slices
from pipeline.broker.topics import MESSAGES, topic_name
from pipeline.state.memory import Memory
from pipeline.worker.consumer_config import group_id
from pipeline.worker.faust_internals import BatchConsumer, BatchTransport, TablesWithoutChangelogs
from pipeline.worker.fetches import Fetch
from pipeline.worker.storing import Storer
from pipeline.worker.tables import SeriesStore, SeriesTable
from pipeline.worker.tenure import Services

T = TypeVar("T")

_STALL_SECONDS = 300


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
        self.storer = Storer(services, address, self._fresh_memory)
        self.failure: asyncio.Future[None] = self.loop.create_future()
        """Gets the exception that should end the process."""
        self._decoding, self._storing = ThreadPoolExecutor(1, "decode"), ThreadPoolExecutor(1, "store")

        decoded: Any = self.channel()

        @self.agent(self.topic(topic_name(settings, MESSAGES), acks=False), name="decode")
        async def decode(fetches: AsyncIterable[Fetch]) -> None:
            async for fetch in fetches:
                await decoded.put((fetch, await self._in(self._decoding, _read, fetch)))

        @self.agent(decoded, name="store")
        async def store(batches: AsyncIterable[tuple[Fetch, Inbox | None]]) -> None:
            async for fetch, inbox in batches:
                await self._in(self._storing, self.storer.store, fetch, inbox)
                fetch.assignment.room.release()

    @property
    def fetcher(self) -> BatchConsumer:
        return cast(BatchConsumer, self.consumer)

    @property
    def alive(self) -> bool:
        turned_at = self.fetcher.turned_at
        return not turned_at or self.fetcher.current is None or time.monotonic() - turned_at < _STALL_SECONDS

    @property
    def unready_because(self) -> str:
        assignment = self.fetcher.current
        if self.storer.waiting_for or assignment is None:
            return self.storer.waiting_for or "joining the consumer group"
        return "claiming partitions" if assignment.partitions and assignment.cursor is None else ""

    async def finish_batch(self) -> None:
        self.storer.stopping.set()
        await self.loop.run_in_executor(self._storing, time.monotonic)  # Queues behind the batch in hand.

    def _fresh_memory(self) -> Memory:
        store = cast(SeriesStore, self.series.data)
        store.reset_state()
        return store.memory

    async def _in(self, thread: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return await self.loop.run_in_executor(thread, work, *arguments)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            # Faust would skip the event and carry on.
            self.storer.stopping.set()
            if not self.failure.done():
                self.failure.set_exception(error)
            raise


def _read(fetch: Fetch) -> Inbox | None:
    if not fetch.slices or fetch.assignment.revoked:
        return None
    with metrics.stage_duration.labels("decode").time():
        return read_slices(fetch.slices)

"""Every use of Faust's private parts, which is why it is pinned.

They make a whole fetch one Faust event, leave offsets to Tidemark's checkpoints, and keep tables without
changelogs.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import aiokafka
from aiokafka.errors import (
    CorruptRecordException,
    IllegalStateError,
    KafkaConnectionError,
    KafkaError,
)
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage
from mode import Service

from pipeline import metrics
from pipeline.batch.fetched import Slice
from pipeline.broker.topics import MESSAGES, topic_name
from pipeline.settings import Settings
from pipeline.store.checkpoints import Checkpoint
from pipeline.worker.consumer_config import FETCH_WAIT_MS, IDLE_FETCH_WAIT_MS, consumer_arguments
from pipeline.worker.fetches import Assignment, Cursor, Fetch, fill_a_batch
from pipeline.worker.slicing import serve_others_first, set_fetch_wait, slicing_consumer

log = logging.getLogger(__name__)

T = TypeVar("T")

_IDLE_SECONDS = 2.0
_TRAILING_SECONDS = 0.03
_MIRROR_SECONDS = 2.0


class _Thread(driver.AIOKafkaConsumerThread):
    """aiokafka runs here, so that heartbeats go on whatever the agents do."""

    _cursor: Cursor | None = None

    @property
    def _settings(self) -> Settings:
        settings: Settings = self.app.conf.tidemark
        return settings

    def _create_worker_consumer(self, transport: Any) -> aiokafka.AIOKafkaConsumer:
        return slicing_consumer(consumer_arguments(self._settings))

    async def on_start(self) -> None:
        """Faust would crash if Kafka were away at this moment."""
        while True:
            try:
                return await super().on_start()
            except KafkaConnectionError as outage:
                log.warning("waiting: Kafka is unavailable: %s", outage)
                await self._ensure_consumer().stop()
                await asyncio.sleep(1)

    async def there(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.thread_loop))

    async def gather(self, assignment: Assignment, cursor: Cursor | None) -> tuple[list[Slice], bool]:
        """Take what Kafka has, up to a full batch, and say whether there is more."""
        consumer = self._ensure_consumer()
        if cursor is None or assignment.revoked:
            return [], False
        places = {
            at: aiokafka.TopicPartition(topic_name(self._settings, MESSAGES), at) for at in cursor.offsets
        }
        if cursor is not self._cursor:
            for partition, offset in cursor.offsets.items():
                consumer.seek(places[partition], offset)
            self._cursor = cursor
        slices: list[Slice] = []
        deadline = time.monotonic() + _IDLE_SECONDS
        closes = trails = 0.0
        behind: dict[Any, bool] = {}
        while (wait := deadline - time.monotonic()) > 0 and not assignment.revoked:
            for place, (piece,) in (await consumer.getmany(timeout_ms=1000 * wait, max_records=1)).items():
                set_fetch_wait(consumer, FETCH_WAIT_MS)
                slices.append(piece)
                behind[place] = piece.span.end < (consumer.last_stable_offset(place) or 0)
                if fill_a_batch(slices, self._settings.batch_messages, assignment.fetch_bytes):
                    serve_others_first(consumer, place)
                    return slices, True
                # The first response was fetched ahead, so one more round follows; a backlog gets longer.
                closes = closes or time.monotonic() + self._settings.batch_seconds / 2
                trails = trails or time.monotonic() + _TRAILING_SECONDS
                deadline = closes if any(behind.values()) else trails
            await asyncio.sleep(
                0
            )  # Heartbeats and other partitions' fetches go on while one is decompressed.
        if not slices:
            set_fetch_wait(consumer, IDLE_FETCH_WAIT_MS)
        return slices, any(behind.values())

    async def raise_group_error(self) -> None:
        if self._consumer and self._consumer._coordinator:
            self._consumer._coordinator.check_errors()

    async def mirror(self, checkpoints: dict[int, Checkpoint]) -> None:
        name = topic_name(self._settings, MESSAGES)
        places = {
            aiokafka.TopicPartition(name, at): point.settled.offset for at, point in checkpoints.items()
        }
        await asyncio.wait_for(self._ensure_consumer().commit(places), _MIRROR_SECONDS)


class BatchConsumer(driver.Consumer):
    current: Assignment | None = None
    """None while this worker is outside the group."""
    turned_at = 0.0
    """When the fetch loop last went round, on the monotonic clock."""

    _thread: _Thread

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        if self.current:
            self.current.revoked = True
            self.current.room.release()  # Faust drops waiting events, which would never give theirs back.
        self.current = None
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await super().on_partitions_assigned(assigned, generation_id)
        self.current = Assignment(frozenset(place.partition for place in assigned))
        metrics.rebalances.inc()
        log.info("assigned partitions %s", sorted(self.current.partitions))

    async def seek_to_committed(self) -> dict[TP, int]:
        return {}

    async def commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        return False

    async def verify_all_partitions_active(self) -> None:
        """Faust's check for stalls counts single messages."""

    async def _drain_messages(self, fetcher: Any) -> None:
        while not (self.should_stop or fetcher.should_stop):
            assignment = self.current
            if (
                assignment is None
                or not assignment.partitions
                or not self.flow_active
                or self.app.rebalancing
            ):
                self.turned_at = time.monotonic()
                await self.sleep(0.1)
                continue
            await assignment.room.acquire()
            self.turned_at, cursor = time.monotonic(), assignment.cursor
            try:
                slices, more = await self._thread.there(self._thread.gather(assignment, cursor))
            except (AssertionError, IllegalStateError, CorruptRecordException) as error:
                if not assignment.revoked:  # Otherwise aiokafka only objects that a partition has gone.
                    log.warning("reading again after a failed fetch: %r", error)
                assignment.cursor, cursor, slices, more = None, None, [], False
            if assignment.revoked:
                continue
            assignment.lagging = more
            await self.wait_first(
                self.callback(self._event(Fetch(assignment, cursor, slices))), self.suspend_flow.wait()
            )
            pause = self._thread._settings.batch_seconds if slices else 0 if cursor else 0.05
            if not more:
                await asyncio.sleep(self.turned_at + pause - time.monotonic())

    def _event(self, fetch: Fetch) -> ConsumerMessage:
        place = TP(topic_name(self._thread._settings, MESSAGES), min(fetch.assignment.partitions))
        value: Any = fetch
        return ConsumerMessage(
            *place,
            0,
            time.time(),
            0,
            None,
            None,
            value,
            None,
            tp=place,
            generation_id=self.app.consumer_generation_id,
        )

    @Service.task
    async def _watch_group(self) -> None:
        """A fatal group error waits until it is asked for, and nothing fetches before the first join."""
        async for _ in self.itertimer(1.0):
            await self._thread.there(self._thread.raise_group_error())

    @Service.task
    async def _mirror_offsets(self) -> None:
        mirrored: tuple[Assignment | None, dict[int, Checkpoint]] = None, {}
        async for _ in self.itertimer(_MIRROR_SECONDS):
            if self.current and self.current.committed and (self.current, self.current.committed) != mirrored:
                wanted = self.current, self.current.committed
                # Nothing reads them back, and the next round retries.
                with suppress(KafkaError, TimeoutError):
                    await self._thread.there(self._thread.mirror(wanted[1]))
                    mirrored = wanted


class BatchTransport(driver.Transport):
    Consumer = BatchConsumer


class TablesWithoutChangelogs(TableManager):
    """The tables load from ClickHouse. A changelog would count twice after a crash."""

    def add(self, table: Any) -> Any:
        self[table.name] = table
        return table

    async def on_start(self) -> None:
        await self._update_channels()
        await self.recovery.start()

    async def _update_channels(self) -> None:
        self._tables_finalized.set()
        self._tables_registered.set()

"""One worker's ownership of its partitions, from a claim until anything goes wrong."""

import logging
import threading
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from pipeline import metrics
from pipeline.batch import accounts, dead_letters, forwarding, lanes
from pipeline.batch.admission import Admitted, admit
from pipeline.batch.decoded_batch import DecodedBatch, Slice
from pipeline.batch.pace import Overrun, Pace
from pipeline.batch.senders import Senders, senders_of
from pipeline.broker.delivery import SyncProducer
from pipeline.broker.topics import DEAD_LETTERS, MESSAGES, Topics
from pipeline.clock import SECOND_MS, now_ms
from pipeline.control.events import Claim
from pipeline.control.holds import end_stale_hold
from pipeline.control.log import ControlLog
from pipeline.errors import Refused
from pipeline.settings import Settings
from pipeline.state.memory import Memory
from pipeline.state.windows import Events
from pipeline.store.checkpoints import Checkpoint, load_checkpoints
from pipeline.store.clickhouse import Store
from pipeline.store.journal import Journal, Superseded
from pipeline.worker.deciding import Decided, Decider
from pipeline.worker.positions import resume_points, still_valid

log = logging.getLogger(__name__)


class Outdated(Exception):
    """The topic or the homes have changed under this tenure, or an offset that it needs has expired."""


@dataclass(frozen=True)
class Services:
    settings: Settings
    store: Store
    topics: Topics
    producer: SyncProducer
    control: ControlLog
    inserted: threading.Event = field(default_factory=threading.Event)
    """Set after each batch that adds to the state manager's table."""


class Tenure:
    """After any exception it is over. The next one starts from what ClickHouse holds, as after a crash."""

    def __init__(self, services: Services, partitions: Collection[int], address: str, memory: Memory) -> None:
        """Claim the partitions, finish their last batch, and find where to read on."""
        self._services, self._memory = services, memory
        store, topics, control = services.store, services.topics, services.control
        topics.require_append_time(MESSAGES)
        self.epoch = control.submit(Claim(sorted(partitions), address))[0].sequence
        self._homes = control.state.homes.count
        if not 0 < self._homes <= topics.describe(MESSAGES).partitions:
            raise Refused(
                f"devices have {self._homes} home partitions, and the topic does not: run `tidemark migrate`"
            )
        self._journal = Journal(store, self.epoch, partitions)
        if repaired := self._journal.recover():
            log.info("finished %d batch(es) that an earlier owner left half written", repaired)
            metrics.repaired_batches.inc(repaired)
        stored = load_checkpoints(store)
        self.checkpoints = resume_points(topics, partitions, stored, self.epoch)
        if moved := {at: point for at, point in self.checkpoints.items() if point != stored.get(at)}:
            # A new generation must be on record before any envelope carries it.
            self._journal.commit([accounts.checkpoint_rows(moved)])
        log.info("epoch %d owns partitions, at offsets %s", self.epoch, self.offsets)

    @property
    def offsets(self) -> dict[int, int]:
        return {partition: point.offset for partition, point in self.checkpoints.items()}

    def check(self) -> None:
        """Learn of every change that was made before this call, and so before anything fetched arrived."""
        state = self._services.control.sync()
        if any(state.owners[partition].epoch != self.epoch for partition in self.checkpoints):
            raise Superseded
        end_stale_hold(self._services.control)
        if state.homes.count != self._homes or not still_valid(self._services.topics, self.checkpoints):
            raise Outdated

    def commit(self, slices: list[Slice], inbox: DecodedBatch) -> None:
        """Store a batch, or the part of it that a hold allows. `check` must follow its fetch.

        A crash before the journal has the batch leaves only what may safely happen twice: envelopes, which
        homes take once, and letters that no index names. After that, the next owner finishes the batch.
        """
        settings, control = self._services.settings, self._services.control
        if not (reached := self._reached(slices)):
            return
        ends = np.zeros(max(self.checkpoints) + 1, np.int64)
        ends[list(reached)] = [point.offset for point in reached.values()]
        due, taken = forwarding.first_deliveries(inbox, inbox.offset < ends[inbox.partition], reached)
        reached = {partition: replace(point, taken=taken[partition]) for partition, point in reached.items()}

        senders = senders_of(inbox.messages, control.state)
        arrived = admit(inbox, senders, due)
        while True:
            waiting = lanes.waiting(inbox, senders, reached)
            admitted = admit(inbox, senders, due & ~waiting) if waiting.any() else arrived
            try:
                decided = self._decide(inbox, senders, admitted, Pace(senders.orgs, settings.flow_seconds))
                break
            except Overrun as overrun:
                log.info("going on without %s, whose flows need more time", overrun)
                reached = lanes.left_behind(reached, self.checkpoints, overrun.orgs, inbox, senders)
        with metrics.stage_duration.labels("forward").time():
            home = senders.home[senders.of_message]
            self._services.producer.deliver(
                MESSAGES, list(forwarding.envelopes(inbox, arrived.away, home, reached))
            )
        counted = arrived.accepted & ~inbox.replayed
        rows = [
            accounts.seen_rows(inbox, senders, arrived, settings.online_seconds * SECOND_MS),
            accounts.usage_rows(inbox, senders, counted, decided.tally),
        ]
        self._write(inbox, senders, admitted, decided, rows, reached)
        metrics.messages.inc(int(counted.sum()))
        metrics.forwarded.inc(int(arrived.away.sum()))

    def commit_late(self, portion: lanes.Portion) -> None:
        """Store messages that `commit` counted and left behind. After an `Overrun`, call it again."""
        inbox, partition = portion.inbox, portion.partition
        senders = senders_of(inbox.messages, self._services.control.state)
        admitted = admit(inbox, senders, portion.due)
        decided = self._decide(inbox, senders, admitted, portion.pace)
        usage = accounts.usage_rows(inbox, senders, np.zeros(len(inbox), bool), decided.tally)
        reached = lanes.moved_on(self.checkpoints[partition], portion.org, portion.reached)
        self._write(inbox, senders, admitted, decided, [usage], {partition: reached})

    def _decide(self, inbox: DecodedBatch, senders: Senders, admitted: Admitted, pace: Pace) -> Decided:
        decider = Decider(self._services.control, inbox, senders, admitted)
        return decider.decide(self._services.store, self._memory, pace, now_ms())

    def _write(
        self,
        inbox: DecodedBatch,
        senders: Senders,
        admitted: Admitted,
        decided: Decided,
        counts: list[pa.RecordBatch],
        reached: dict[int, Checkpoint],
    ) -> None:
        written_ms = now_ms()
        with metrics.stage_duration.labels("letters").time():
            offsets = self._services.producer.deliver(
                DEAD_LETTERS, [dead_letters.outgoing(letter, inbox) for letter in decided.letters]
            )
        rows = [
            *decided.rows,
            *counts,
            dead_letters.letter_rows(decided.letters, offsets, inbox, senders, admitted.settled, written_ms),
            accounts.receipt_rows(inbox, admitted, decided.tally, written_ms),
            accounts.checkpoint_rows(reached),
        ]
        with metrics.insert_duration.time():
            self._journal.commit(rows)

        self.checkpoints = self.checkpoints | reached
        self._remember(decided.events)
        if len(arrivals_ms := inbox.judged_ms[admitted.settled]):
            metrics.store_delay.observe((now_ms() - int(arrivals_ms.min())) / SECOND_MS)
        _count(decided)

    def _remember(self, events: Events) -> None:
        with metrics.stage_duration.labels("windows").time():
            change = self._memory.windows.add(events, now_ms())
            self._memory.tidy()
        metrics.erased_events.labels("memory", "count").inc(change.erased_by_count)
        metrics.erased_events.labels("memory", "age").inc(change.erased_by_age)
        if change.added:
            self._services.inserted.set()

    def _reached(self, slices: list[Slice]) -> dict[int, Checkpoint]:
        """The checkpoints that the slices lead to, for the partitions that move."""
        homes = self._services.control.state.homes
        points = dict(self.checkpoints)
        for piece in slices:
            point = points[piece.partition]
            if piece.start != point.offset:  # Kafka no longer has the offset, and the consumer has jumped.
                raise Outdated
            points[piece.partition] = replace(
                point, offset=piece.end, newest_ms=max(point.newest_ms, piece.newest_ms)
            )
        if homes.hold:
            points = {
                at: replace(point, offset=min(point.offset, homes.offsets.get(at, 0)))
                for at, point in points.items()
            }
        return {at: point for at, point in points.items() if point.offset > self.checkpoints[at].offset}


def _count(decided: Decided) -> None:
    metrics.stored_points.inc(int(decided.tally.stored_points.sum()))
    metrics.duplicates.inc(int(decided.tally.duplicates.sum()))
    metrics.skipped_values.inc(decided.skipped_values)
    metrics.skipped_keys.inc(decided.skipped_keys)
    for letter in decided.letters:
        metrics.dead_letters.labels(letter.reason).inc()

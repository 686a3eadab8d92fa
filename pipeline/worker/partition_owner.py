"""One worker's ownership of its partitions, from a claim until anything goes wrong."""

import logging
from collections.abc import Collection, Sequence

import pyarrow as pa

from pipeline import metrics
from pipeline.batch import accounts, dead_letters, forwarding
from pipeline.batch.admission import admit
from pipeline.batch.budget import Budget
from pipeline.batch.context import Context
from pipeline.batch.deciding import Decision
from pipeline.batch.decoded_batch import DecodedBatch
from pipeline.batch.progress import Outdated, progress
from pipeline.batch.senders import senders_of
from pipeline.broker.topics import DEAD_LETTERS, MESSAGES
from pipeline.clock import SECOND_MS, now_ms
from pipeline.control.events import Claim
from pipeline.control.holds import end_stale_hold
from pipeline.errors import Refused
from pipeline.state.memory import Memory
from pipeline.store.checkpoints import Checkpoint, load_checkpoints
from pipeline.store.head import HeadWriter, Superseded
from pipeline.worker.positions import resume_points, still_valid
from pipeline.worker.services import Services
from pipeline.worker.slow_flows.offsets import decide_for_those_in_step
from pipeline.worker.windows import remember

log = logging.getLogger(__name__)


class PartitionOwner:
    """After any exception it is over. The next one starts from what ClickHouse holds, as after a crash."""

    def __init__(
        self,
        services: Services,
        partitions: Collection[int],
        address: str,
        memory: Memory,
        new: Collection[int],
    ) -> None:
        """Claim the partitions, and find where to read on.

        `new` are those that this process has not owned before.
        """
        store, topics, control = services.store, services.topics, services.control
        self.context, self._services = Context.of(control, store, memory), services
        topics.require_append_time(MESSAGES)
        self.epoch = control.submit(Claim(sorted(partitions), address))[0].sequence
        self._homes = control.state.homes.count
        if not 0 < self._homes <= topics.describe(MESSAGES).partitions:
            raise Refused(
                f"devices have {self._homes} home partitions, and the topic does not: run `tidemark migrate`"
            )
        self._head = HeadWriter(store, self.epoch, partitions, services.settings.online_seconds)
        stored = load_checkpoints(store)
        self.checkpoints = resume_points(topics, partitions, stored, self.epoch, new)
        if moved := {at: point for at, point in self.checkpoints.items() if point != stored.get(at)}:
            # A new generation must be on record before any envelope carries it, and a start before a crash.
            self._head.commit([accounts.checkpoint_rows(moved)])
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

    def commit_batch(self, batch: DecodedBatch) -> None:
        """Store a batch, or the part of it that a hold allows. `check` must follow its fetch.

        A crash before the head has the batch leaves only what may safely happen twice: envelopes, which
        homes take once, and dead letters that no index names. After that, the batch is committed.
        """
        settings, state = self._services.settings, self._services.control.state
        due, reached = progress(batch, self.checkpoints, state.homes)
        if not reached:
            return
        arrived = admit(batch, senders_of(batch.messages, state), due)
        budget = Budget(arrived.senders, settings.flow_seconds)
        decision, reached = decide_for_those_in_step(arrived, self.checkpoints, reached, self.context, budget)
        with metrics.stage_duration.labels("forward").time():
            self._services.producer.deliver(MESSAGES, list(forwarding.envelopes(arrived, reached)))
        self.write(decision, reached, accounts.arrival_rows(arrived, decision.has_readings))
        metrics.messages.inc(int(accounts.counted(arrived).sum()))
        metrics.forwarded.inc(int(arrived.away.sum()))

    def write(
        self, decision: Decision, reached: dict[int, Checkpoint], arrivals: Sequence[pa.RecordBatch] = ()
    ) -> None:
        """Send the dead letters, commit all rows with the checkpoints, and only then change the windows."""
        admitted, letters, written_ms = decision.admitted, decision.dead_letters, now_ms()
        with metrics.stage_duration.labels("letters").time():
            outgoing = [dead_letters.outgoing(letter, admitted.batch) for letter in letters]
            offsets = self._services.producer.deliver(DEAD_LETTERS, outgoing)
        rows = [
            *decision.rows,
            *arrivals,
            dead_letters.letter_rows(letters, offsets, admitted, written_ms),
            accounts.receipt_rows(admitted, decision.tally, written_ms),
            accounts.checkpoint_rows(reached),
        ]
        with metrics.insert_duration.time():
            self._head.commit(rows)
        self.checkpoints = self.checkpoints | reached
        remember(self.context.memory, decision.events, self._services.settings.table_megabytes << 20)
        _count(decision)


def _count(decision: Decision) -> None:
    admitted = decision.admitted
    if len(arrivals_ms := admitted.batch.judged_ms[admitted.settled]):
        metrics.store_delay.observe((now_ms() - int(arrivals_ms.min())) / SECOND_MS)
    metrics.stored_points.inc(int(decision.tally.stored_points.sum()))
    metrics.duplicates.inc(int(decision.tally.duplicates.sum()))
    metrics.skipped_values.inc(decision.skipped_values)
    metrics.skipped_keys.inc(decision.skipped_keys)
    for letter in decision.dead_letters:
        metrics.dead_letters.labels(letter.reason).inc()

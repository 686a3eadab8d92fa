"""Store each fetch, through outages and changes of owner."""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeline import metrics
from pipeline.batch.decoded_batch import DecodedBatch
from pipeline.batch.progress import Outdated
from pipeline.broker.registry import registered_writers
from pipeline.errors import Unavailable
from pipeline.state.memory import Memory
from pipeline.store.head import Superseded
from pipeline.worker.fetches import Assignment, Cursor, Fetch
from pipeline.worker.partition_owner import PartitionOwner
from pipeline.worker.poison.isolation import store_suspect_batches
from pipeline.worker.services import Services
from pipeline.worker.slow_flows.catch_up import CatchUp

log = logging.getLogger(__name__)

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 4.0
_HELD_SECONDS = 0.2
_IDLE_TURN_SECONDS = 0.03
_BATCH_TIME_FOR_A_TURN = 3  # While the worker itself lags, those who are behind get a quarter of its time.


class Processor:
    """Bad data becomes a dead letter and an outage a wait. Any exception that leaves `store` is a bug."""

    def __init__(self, services: Services, address: str, fresh_memory: Callable[[], Memory]) -> None:
        self.stopping = services.stopping
        self.registered = registered_writers(services.settings, self.stopping)
        self.waiting_for = ""
        """Why the last attempt failed, until one succeeds."""
        self._services, self._address, self._fresh_memory = services, address, fresh_memory
        self._owner: PartitionOwner | None = None
        self._catch_up: CatchUp | None = None
        self._assignment: Assignment | None = None
        self._ever_owned: set[int] = set()
        self._wait_seconds, self._next_turn_at = _FIRST_WAIT_SECONDS, 0.0

    def store(self, fetch: Fetch, batch: DecodedBatch | Unavailable | None) -> None:
        """In place of a batch comes the outage that kept the fetch from being decoded."""
        assignment = fetch.assignment
        if assignment.revoked or self.stopping.is_set():
            return
        with self._recovering(assignment):
            if self._owner is None or assignment is not self._assignment or assignment.cursor is None:
                self._claim(assignment)
            elif fetch.cursor is assignment.cursor:
                self._advance(self._owner, fetch, batch)

    def catch_up(self) -> float | None:
        """Give an organisation that is behind a turn. Returns the seconds until the next, if any."""
        assignment, catch_up = self._assignment, self._catch_up
        if not (assignment and assignment.cursor and catch_up and catch_up.behind):
            return None
        if assignment.revoked or self.stopping.is_set():
            return None
        with self._recovering(assignment):
            started = time.monotonic()
            if (started >= self._next_turn_at or not assignment.lagging) and catch_up.take_turn():
                self._next_turn_at = started + (1 + _BATCH_TIME_FOR_A_TURN) * (time.monotonic() - started)
                return 0
        return _IDLE_TURN_SECONDS

    @contextmanager
    def _recovering(self, assignment: Assignment) -> Iterator[None]:
        try:
            yield
            if self._owner:
                assignment.committed = self._owner.checkpoints
        except Outdated:
            self._end(assignment, 0)
        except Superseded:
            log.warning("another worker has claimed these partitions")
            # A worker back from a pause hears of the rebalance meanwhile, and does not claim them again.
            self._end(assignment, self._services.settings.session_seconds / 4)
        except Unavailable as outage:
            self._end(assignment, self._note(outage))

    def _claim(self, assignment: Assignment) -> None:
        services, partitions = self._services, assignment.partitions
        owner = PartitionOwner(
            services, partitions, self._address, self._fresh_memory(), partitions - self._ever_owned
        )
        self._ever_owned |= partitions
        store_suspect_batches(services, owner, self.registered)
        self._owner, self._catch_up = owner, CatchUp(services, owner, self.registered)
        self._assignment, assignment.cursor = assignment, Cursor(owner.offsets)

    def _advance(self, owner: PartitionOwner, fetch: Fetch, batch: DecodedBatch | Unavailable | None) -> None:
        owner.check()
        if isinstance(batch, Unavailable):  # Nothing was written, so the claim stands.
            self.stopping.wait(self._note(batch))
            fetch.assignment.cursor = Cursor(owner.offsets)
            return
        if batch is not None:
            owner.commit_batch(batch)
            gc.collect()  # A cycle may hold a whole batch, and automatic collections are rare.
            # A hold, or more records than one batch may have, leaves a part of the fetch to be read again.
            if any(owner.checkpoints[piece.span.partition].offset < piece.span.end for piece in fetch.slices):
                time.sleep(_HELD_SECONDS if self._services.control.state.homes.hold else 0)
                fetch.assignment.cursor = Cursor(owner.offsets)
        if self.waiting_for:
            log.info("resumed")
        self.waiting_for, self._wait_seconds = "", _FIRST_WAIT_SECONDS

    def _note(self, outage: Unavailable) -> float:
        """Returns the seconds to wait, which grow with each failure."""
        log.warning("waiting: %s", outage)
        metrics.retries.inc()
        self.waiting_for, seconds = str(outage), self._wait_seconds
        self._wait_seconds = min(2 * seconds, _LONGEST_WAIT_SECONDS)
        return seconds

    def _end(self, assignment: Assignment, wait_seconds: float) -> None:
        self._owner = self._catch_up = assignment.cursor = None
        self._fresh_memory()
        self.stopping.wait(wait_seconds)

"""Store each fetch, through outages and changes of owner."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeline import metrics
from pipeline.batch.decoded_batch import DecodedBatch
from pipeline.broker.registry import Registry
from pipeline.errors import Unavailable
from pipeline.state.memory import Memory
from pipeline.store.journal import Superseded
from pipeline.worker.catching_up import CatchUp
from pipeline.worker.fetches import Assignment, Cursor, Fetch
from pipeline.worker.tenure import Outdated, Services, Tenure

log = logging.getLogger(__name__)

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 4.0
_HELD_SECONDS = 0.2


class Storer:
    """Bad data becomes a dead letter and an outage a wait. Any exception that leaves `store` is a bug."""

    def __init__(self, services: Services, address: str, fresh_memory: Callable[[], Memory]) -> None:
        self.stopping = threading.Event()
        url = services.settings.schema_registry
        self.registered = Registry(url.get_secret_value(), self.stopping).writer if url else None
        self.waiting_for = ""
        """Why the last attempt failed, until one succeeds."""
        self._services, self._address, self._fresh_memory = services, address, fresh_memory
        self._tenure: Tenure | None = None
        self._catch_up: CatchUp | None = None
        self._assignment: Assignment | None = None
        self._wait_seconds = _FIRST_WAIT_SECONDS

    def store(self, fetch: Fetch, inbox: DecodedBatch | Unavailable | None) -> None:
        """In place of an inbox comes the outage that kept the fetch from being decoded."""
        assignment = fetch.assignment
        if assignment.revoked or self.stopping.is_set():
            return
        with self._recovering(assignment):
            if self._tenure is None or assignment is not self._assignment or assignment.cursor is None:
                self._tenure = Tenure(
                    self._services, assignment.partitions, self._address, self._fresh_memory()
                )
                self._catch_up = CatchUp(self._services, self._tenure, self.registered)
                self._assignment, assignment.cursor = assignment, Cursor(self._tenure.offsets)
            elif fetch.cursor is assignment.cursor:
                self._advance(self._tenure, fetch, inbox)

    def catch_up(self) -> bool:
        """Give an organisation that is behind a turn. Returns whether to call again at once."""
        assignment = self._assignment
        if assignment and assignment.cursor and not assignment.revoked and not self.stopping.is_set():
            with self._recovering(assignment):
                return self._catch_up is not None and self._catch_up.take_turn()
        return False

    @contextmanager
    def _recovering(self, assignment: Assignment) -> Iterator[None]:
        try:
            yield
            if self._tenure:
                assignment.committed = self._tenure.checkpoints
        except Outdated:
            self._end(assignment, 0)
        except Superseded:
            log.warning("another worker has claimed these partitions")
            # A worker back from a pause hears of the rebalance meanwhile, and does not claim them again.
            self._end(assignment, self._services.settings.session_seconds / 4)
        except Unavailable as outage:
            self._end(assignment, self._note(outage))

    def _advance(self, tenure: Tenure, fetch: Fetch, inbox: DecodedBatch | Unavailable | None) -> None:
        tenure.check()
        if isinstance(inbox, Unavailable):  # Nothing was written, so the tenure stands.
            self.stopping.wait(self._note(inbox))
            fetch.assignment.cursor = Cursor(tenure.offsets)
            return
        if inbox is not None:
            tenure.commit(fetch.slices, inbox)
            gc.collect()  # A cycle may hold a whole batch, and automatic collections are rare.
            fetched = {piece.partition: piece.end for piece in fetch.slices}
            if any(tenure.checkpoints[partition].offset < end for partition, end in fetched.items()):
                time.sleep(_HELD_SECONDS)
                fetch.assignment.cursor = Cursor(tenure.offsets)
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
        self._tenure = self._catch_up = assignment.cursor = None
        self._fresh_memory()
        self.stopping.wait(wait_seconds)

"""The work that keeps the database from growing. Each job has a thread, so that none holds up another.

Any job may die at any point, or run on two workers at once.
"""

import logging
import threading
import time
from collections.abc import Callable

from pipeline import metrics
from pipeline.clock import SECOND_MS, now_ms
from pipeline.control import deletion
from pipeline.errors import TidemarkError
from pipeline.store import compaction, purges, retention, windows
from pipeline.store.clickhouse import QueryFailed, Store
from pipeline.store.compaction.claims import Claim
from pipeline.store.compaction.schedule import PERIOD_SECONDS, measure_head
from pipeline.store.running_writes import COMPACTION, running_writes
from pipeline.worker.services import Services

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_RETRY_SECONDS = 5
_LOOK_SECONDS = 5
_DROP_DELAY_SECONDS = 1  # A query that began before a commit may not have opened the head yet.
_QUERY_SECONDS = 3600  # One statement of a compaction can take minutes.


class Maintenance:
    """For the worker that is `on_duty`."""

    def __init__(self, services: Services, on_duty: Callable[[], bool]) -> None:
        self._services, self._on_duty = services, on_duty
        self._period_seconds = services.settings.forget_period
        self._store = Store(services.settings.model_copy(update={"clickhouse_timeout": _QUERY_SECONDS}))
        self._planned_sequence = self._purged_sequence = -1
        self._may_have_emptied = True
        self._oldest_deletion_ms = 0
        metrics.oldest_deletion.set_function(self._oldest_deletion_seconds)

    def start(self, failed: Callable[[BaseException], object]) -> None:
        """`failed` hears of a bug, on the job's thread."""
        jobs = {
            self._compact: min(self._period_seconds, _LOOK_SECONDS),
            self._collect: self._period_seconds,
            self._apply_plans: 2 * _TICK_SECONDS,
            self._purge: 2 * _TICK_SECONDS,
        }
        for job, seconds in jobs.items():
            threading.Thread(target=_repeat, args=(job, seconds, failed), daemon=True).start()

    # Each job returns whether it ran.

    @metrics.compaction_failures.count_exceptions()
    def _compact(self) -> bool:
        if not self._on_duty():
            metrics.head_rows.set(0)
            self._may_have_emptied = True  # Another worker may die between its commit and its drop.
            return False
        if self._may_have_emptied:
            compaction.drop_emptied(self._store)
            self._may_have_emptied = False
        head, control = measure_head(self._store), self._services.control
        metrics.head_rows.set(head.rows)
        if not head.due(now_ms(), min(self._period_seconds, PERIOD_SECONDS)) or control.state.homes.hold:
            return True
        if running_writes(self._store, COMPACTION):  # Two that kept cutting in on each other would never end.
            return True
        claim = Claim(self._store)
        if control.sync().homes.hold:  # Only now, so that a backup either is seen or ends the claim.
            return True
        self._may_have_emptied = True
        with metrics.compaction_duration.time():
            compaction.run(claim, everything=head.crowded, may_retry=True)
        if windows.trim_is_due(self._store, now_ms(), self._period_seconds):
            metrics.erased_events.labels("database", "count").inc(windows.trim(self._store, now_ms()))
        time.sleep(_DROP_DELAY_SECONDS)
        return True

    def _collect(self) -> bool:
        if not self._on_duty():
            return False
        metrics.erased_events.labels("database", "age").inc(windows.collect(self._store, now_ms()))
        metrics.collector_success.set_to_current_time()
        return True

    def _apply_plans(self) -> bool:
        if not self._on_duty():
            return False
        if (sequence := self._services.control.state.sequence) != self._planned_sequence:
            retention.apply_plans(self._store)
            self._planned_sequence = sequence
        return True

    def _purge(self) -> bool:
        if not self._on_duty():
            self._purged_sequence = -1
            self._note(purges.Backlog())
            return False
        # Until the control log moves there can be no new deletion, and no need to ask.
        if (sequence := self._services.control.state.sequence) != self._purged_sequence:
            self._note(purges.backlog(self._store))
            metrics.deletions_completed.inc(deletion.purge(self._store))
            self._note(backlog := purges.backlog(self._store))
            if not backlog.deletions:
                self._purged_sequence = sequence
        return True

    def _note(self, backlog: purges.Backlog) -> None:
        metrics.deletions_pending.set(backlog.deletions)
        self._oldest_deletion_ms = backlog.oldest_ms

    def _oldest_deletion_seconds(self) -> float:
        oldest_ms = self._oldest_deletion_ms
        return (now_ms() - oldest_ms) / SECOND_MS if oldest_ms else 0


def _repeat(job: Callable[[], bool], seconds: float, failed: Callable[[BaseException], object]) -> None:
    while True:
        started = time.monotonic()
        try:
            ran = job()
            pause = started + seconds - time.monotonic() if ran else _TICK_SECONDS
        except (TidemarkError, QueryFailed) as failure:  # No reason to stop storing. The metrics show it.
            log.warning("maintenance will try again: %s", failure)
            pause = min(seconds, _RETRY_SECONDS) or _RETRY_SECONDS
        except Exception as bug:  # noqa: BLE001
            failed(bug)
            return
        time.sleep(max(pause, 0))

"""A backup whose tables agree, taken while workers run.

BACKUP takes each table's parts at a moment of its own, so a row could be in two tables or in none.
Workers are therefore held until it has taken them all. They carry on while it copies the files.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeline.broker.topics import MESSAGES, Topics
from pipeline.clock import SECOND_MS, now_ms
from pipeline.control.events import Claim, SetHomes
from pipeline.control.holds import take_hold
from pipeline.control.log import ControlLog
from pipeline.errors import Conflict, Unavailable
from pipeline.store import backups
from pipeline.store.clickhouse import Store
from pipeline.store.compaction import claims
from pipeline.store.running_writes import BATCH, wait_for_writes

_RENEW_MS = 10 * SECOND_MS
_MOST_HELD_SECONDS = 300
_POLL_SECONDS = 0.05
_WRITE_SECONDS = 20


def back_up(
    control: ControlLog, topics: Topics, store: Store, destination: str, base: str | None = None
) -> backups.Progress:
    with _held(control) as keep_holding:
        _stop_writes(control, topics, store)
        keep_holding()
        before = backups.marks(store)
        job = backups.start_backup(store, destination, base)
        while not job.progress().files:
            keep_holding()
            time.sleep(_POLL_SECONDS)
        undisturbed = backups.marks(store) == before
    progress = job.wait()
    if not undisturbed:
        raise Unavailable(
            "a deletion, a plan or a batch changed the store as the backup began, so its tables may "
            "disagree: delete that backup, and take another"
        )
    return progress


@contextmanager
def _held(control: ControlLog) -> Iterator[Callable[[], None]]:
    """Workers end a hold that is not renewed, so a command that dies stops them only briefly."""
    homes = control.sync().homes
    if homes.hold and homes.offsets and not homes.repeating:
        raise Conflict("homes are being spread: try again in a minute")
    hold = take_hold(control)
    deadline = time.monotonic() + _MOST_HELD_SECONDS

    def keep_holding() -> None:
        nonlocal hold
        if time.monotonic() > deadline:
            raise Unavailable(
                f"ClickHouse has copied nothing in {_MOST_HELD_SECONDS} s, so workers carry on: "
                "do not use that backup, and see system.backups"
            )
        if now_ms() > hold.at_ms + _RENEW_MS:
            hold = take_hold(control)

    try:
        yield keep_holding
    finally:
        control.submit(SetHomes(hold.sequence, control.state.homes.count))


def _stop_writes(control: ControlLog, topics: Topics, store: Store) -> None:
    """Claims fence off each batch and compaction begun before the hold. Whoever claims later knows of it."""
    control.submit(Claim(list(range(topics.describe(MESSAGES).partitions)), ""))
    wait_for_writes(store, BATCH, _WRITE_SECONDS)
    claims.Claim(store)

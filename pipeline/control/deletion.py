"""Delete a device: hide it at once, then purge its rows in the background."""

import math
from typing import Literal

import msgspec

from pipeline.control.events import DeleteDevice
from pipeline.control.log import ControlLog
from pipeline.errors import NotFound
from pipeline.store import purges
from pipeline.store.clickhouse import Store
from pipeline.store.purges import Purge
from pipeline.store.running_writes import BATCH, COMPACTION, wait_for_writes


class Progress(msgspec.Struct, frozen=True):
    """Of a device's last deletion. Steps are those of the whole pass, which other deletions may share."""

    device: str
    requested_at: int
    state: Literal["queued", "erasing", "freeing", "done"]
    steps_done: int = 0
    steps: int = 0
    waiting_for: str | None = None


def delete_device(control: ControlLog, org: str, device: str) -> Progress:
    """No read shows the device after this. It need not be known yet: its messages may wait in Kafka."""
    control.sync().org(org)
    return Progress(device, control.submit(DeleteDevice(org, device))[0].at_ms, "queued")


def progress(store: Store, org: str, device: str) -> Progress:
    if not (deletion := purges.last_deletion(store, org, device)):
        raise NotFound(f"the device {device!r} has never been deleted")
    sequence, at_ms = deletion
    if not (covering := purges.purges_from(store, sequence)):
        return Progress(device, at_ms, "queued")
    first = next((each for each in covering if each.stage == "done"), covering[0])
    return Progress(device, at_ms, first.stage, first.steps_done, first.steps, first.waiting_for or None)


def purge(store: Store) -> int:
    """Do all that can be done now, and return how many deletions that completed.

    What is left to do is read from the tables themselves, so any worker can carry on from any point.
    """
    backlog = purges.backlog(store)
    if not backlog.deletions:
        return 0
    finished = backlog.finished
    passes = purges.purges_from(store, finished + 1)
    if not passes or passes[-1].through < backlog.newest:
        passes.append(Purge(backlog.newest))
    for each in passes:
        if each.stage == "erasing":
            _erase(store, finished, each)
        elif waiting_for := purges.lingering(store, each):
            if waiting_for != each.waiting_for:
                purges.save(store, each._replace(waiting_for=waiting_for))
        elif purges.steps_left(store, finished, each.through):  # A detached part was attached again.
            _erase(store, finished, each)
        else:
            purges.save(store, each._replace(stage="done", waiting_for=""))
            finished = each.through
    return purges.count_deletions(store, backlog.finished, finished)


def _erase(store: Store, after: int, purge: Purge) -> None:
    # A write that began before the deletion may still add the device's rows. None that begins later does.
    for writes in (BATCH, COMPACTION):
        wait_for_writes(store, writes, math.inf)
    while steps := purges.steps_left(store, after, purge.through):
        purge = purge._replace(steps=purge.steps_done + len(steps))
        for step in steps:
            purges.save(store, purge)
            purges.take_step(store, step, after, purge.through)
            purge = purge._replace(steps_done=purge.steps_done + 1)
    erased_at = purges.database_seconds(store)
    purges.save(store, purge._replace(stage="freeing", steps=purge.steps_done, erased_at=erased_at))

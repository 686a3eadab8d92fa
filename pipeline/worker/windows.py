"""What a worker does with its table between batches: add, serve and collect. For the storing thread."""

import logging

import numpy as np
import pyarrow as pa

from pipeline import metrics
from pipeline.clock import now_ms
from pipeline.control.owners import WindowRequest, home_of
from pipeline.control.state import ControlState, Owner
from pipeline.state.memory import Memory
from pipeline.state.windows import Events
from pipeline.store.clickhouse import Store
from pipeline.store.lookups import Lookups
from pipeline.store.windows import small_windows
from pipeline.worker.fetches import Assignment

log = logging.getLogger(__name__)


def owns(request: WindowRequest, assignment: Assignment | None, state: ControlState, address: str) -> bool:
    """Whether memory has all that was committed for the device before the request was made."""
    if assignment is None or assignment.revoked or assignment.cursor is None:
        return False
    home = home_of(state, request.key)
    return (
        home in assignment.partitions
        and state.owners.get(home) == Owner(request.epoch, address)
        and state.life(request.org, request.device) == request.life
    )


def load_windows(store: Store, memory: Memory, request: WindowRequest) -> bool:
    """Load the events that were stored before this worker met the device. Returns whether memory has them.

    Only a read needs them, which keeps a takeover quick. Memory changes after the last query, so an outage
    leaves it sound. A device with very much in its windows is left to the database, since batches wait here.
    """
    key, life = request.key, request.life
    if memory.has_windows(key, life):
        return True
    if (stored := small_windows(store, request.org, request.device, life)) is None:
        return False
    if not memory.knows(key, life):
        device = {"org": [request.org], "device": [request.device], "life": [np.uint32(life)], "row": [0]}
        if not len(newest := Lookups(store).newest_timestamps(pa.table(device))):
            return False
        memory.load_newest(memory.slots([key], np.array([life]))[0], newest["ts"].to_numpy())
    memory.load_windows(key, stored, now_ms())
    return True


def remember(memory: Memory, events: Events, most_bytes: int) -> bool:
    """Add a committed batch to the windows. Returns whether any event was recent enough."""
    with metrics.stage_duration.labels("windows").time():
        change = memory.windows.add(events, now_ms())
        memory.tidy()
        while memory.size_bytes > most_bytes and memory.devices():
            log.warning("the tables are full: dropped %s from memory", memory.forget_largest_org())
            metrics.table_evictions.inc()
    metrics.erased_events.labels("memory", "count").inc(change.erased_by_count)
    metrics.erased_events.labels("memory", "age").inc(change.erased_by_age)
    return change.added > 0


def collect_memory(memory: Memory, state: ControlState) -> None:
    lives = {key: deletion.life for key, deletion in state.deletions.items()}
    metrics.erased_events.labels("memory", "age").inc(memory.collect(lives, now_ms()))

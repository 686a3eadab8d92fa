"""What a worker does with its table between batches: add, serve and collect. For the storing thread."""

import logging
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pipeline import metrics
from pipeline.clock import now_ms
from pipeline.columns import encoded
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
        and state.incarnation(request.org, request.device) == request.incarnation
    )


def read_windows(
    store: Store, state: ControlState, memory: Memory, request: WindowRequest
) -> pa.Table | None:
    """As `stored_windows` would give them, or None if the database should answer."""
    ids, names = state.key_ids[request.org], state.key_names[request.org]
    if not _load_windows(store, memory, request, ids):
        return None
    chosen = [ids[key] for key in request.keys if key in ids] if request.keys else None
    held = memory.recent(request.key, now_ms(), chosen)
    code, used = encoded(held["key_id"].combine_chunks())
    return held.set_column(
        0, "key", pa.array([names[at - 1] for at in used.to_pylist()], pa.string()).take(code)
    )


def _load_windows(store: Store, memory: Memory, request: WindowRequest, ids: Mapping[str, int]) -> bool:
    """Load the events that were stored before this worker met the device. Returns whether memory has them.

    Only a read needs them, which keeps a takeover quick. Memory changes after the last query, so an outage
    leaves it sound. A device with very much in its windows is left to the database, since batches wait here.
    """
    key, incarnation = request.key, request.incarnation
    if memory.has_windows(key, incarnation):
        return True
    if (stored := small_windows(store, request.org, request.device, incarnation)) is None:
        return False
    if not memory.knows(key, incarnation):
        device = {
            "org": [request.org],
            "device": [request.device],
            "incarnation": [np.uint32(incarnation)],
            "row": [0],
        }
        if not len(newest := Lookups(store).newest_timestamps(pa.table(device))):
            return False
        memory.load_newest(memory.slots([key], np.array([incarnation]))[0], newest["ts"].to_numpy())
    code, used = encoded(stored["key"].combine_chunks())
    key_ids = np.array([ids[name] for name in used.to_pylist()], np.uint32)[code]
    memory.load_windows(key, stored.set_column(0, "key_id", [key_ids]).sort_by("key_id"), now_ms())
    return True


def remember(memory: Memory, events: Events, most_bytes: int) -> None:
    """Add a committed batch to the windows."""
    with metrics.stage_duration.labels("windows").time():
        change = memory.windows.add(events, now_ms())
        memory.tidy()
        while memory.size_bytes > most_bytes and memory.devices():
            log.warning("the tables are full: dropped %s from memory", memory.forget_largest_org())
            metrics.table_evictions.inc()
    metrics.erased_events.labels("memory", "count").inc(change.erased_by_count)
    metrics.erased_events.labels("memory", "age").inc(change.erased_by_age)


def collect_memory(memory: Memory, state: ControlState) -> None:
    incarnations = {key: deletion.incarnation for key, deletion in state.deletions.items()}
    metrics.erased_events.labels("memory", "age").inc(memory.collect(incarnations, now_ms()))

"""What a worker does with its table between batches: serve windows, and collect. For the storing thread."""

import numpy as np
import pyarrow as pa

from pipeline import metrics
from pipeline.clock import now_ms
from pipeline.columns import as_numpy
from pipeline.control.owners import WindowRequest, home_of
from pipeline.control.state import ControlState, Owner
from pipeline.state.memory import Memory
from pipeline.store import lookups
from pipeline.store.clickhouse import Store
from pipeline.store.windows import stored_windows
from pipeline.worker.fetches import Assignment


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


def recall_windows(store: Store, memory: Memory, request: WindowRequest) -> None:
    """Load the events that were stored before this worker met the device.

    Only a read needs them, which keeps a takeover quick. Memory changes after the last query, so an outage
    leaves it sound.
    """
    key, life = request.key, request.life
    if memory.has_windows(key, life):
        return
    stored = stored_windows(store, request.org, request.device, life)
    if not memory.knows(key, life):
        device = {"org": [request.org], "device": [request.device], "life": [np.uint32(life)], "slot": [0]}
        latest = lookups.latest_values(store, pa.table(device))
        if not len(latest):
            return
        slots, _ = memory.slots([key], np.array([life]))
        for batch in latest.combine_chunks().to_batches():
            memory.load_latest(slots[as_numpy(batch["slot"])], batch)
    memory.load_windows(key, stored, now_ms())


def collect_memory(memory: Memory, state: ControlState) -> None:
    lives = {key: deletion.life for key, deletion in state.deletions.items()}
    metrics.erased_events.labels("memory", "age").inc(memory.collect(lives, now_ms()))

"""The state manager at 1M series: what full windows take in memory, and how soon a new owner stores again."""

import time
import tracemalloc

import numpy as np
import psutil

from benchmarks.harness import publish
from pipeline.clock import SECOND_MS, now_ms
from pipeline.ingest.fleet import Fleet
from pipeline.state.memory import Memory, PointRuns
from tests.support.deployment import Deployment, eventually

SERIES = 1_000_000

_KEYS = 9  # Of each of the fleet's messages.
_CHUNK = 20_000
_PATIENCE_SECONDS = 1800


def run(deployment: Deployment, scale: float) -> dict[str, float]:
    devices, rounds = max(round(SERIES * scale / _KEYS), 1), deployment.settings.max_data
    series, events = devices * _KEYS, devices * _KEYS * rounds
    fleet = Fleet(devices, resends=0, late=0)

    def send_round(age_seconds: int) -> None:
        ts = now_ms() - age_seconds * SECOND_MS
        sizes = np.diff([*range(0, devices, _CHUNK), devices])
        publish(deployment, (fleet.messages(int(size), ts, ts) for size in sizes))

    worker = deployment.start_worker()
    idle_bytes = psutil.Process(worker.process.pid).memory_info().rss
    for age_seconds in range(rounds, 0, -1):
        send_round(age_seconds)
    eventually(lambda: worker.metric("tidemark_window_events") == events, _PATIENCE_SECONDS)
    grown_bytes = psutil.Process(worker.process.pid).memory_info().rss - idle_bytes
    worker.stop()

    send_round(0)
    started = time.monotonic()
    successor = deployment.start_worker()
    eventually(lambda: successor.metric("tidemark_stored_points_total"))
    first_seconds = time.monotonic() - started
    eventually(lambda: successor.metric("tidemark_stored_points_total") == series, _PATIENCE_SECONDS)
    all_seconds = time.monotonic() - started
    successor.stop()
    return {
        "series": series,
        "memory budget, MB": (24 * events + 200 * series) / 1e6,
        "table with full windows, MB": _table_bytes(devices, rounds) / 1e6,
        "worker's growth, batches included, MB": grown_bytes / 1e6,
        "from a successor's start to its first commit, s": first_seconds,
        "and until it has stored a point of every series, s": all_seconds,
    }


def _table_bytes(devices: int, rounds: int) -> int:
    """All that the table allocates: windows, latest values, indexes and device names."""
    tracemalloc.start()
    memory, start_ms = Memory(rounds, 3600), now_ms()
    for number in range(rounds):
        for first in range(0, devices, _CHUNK):
            _add_round(memory, range(first, min(first + _CHUNK, devices)), start_ms + number)
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert memory.windows.rings.count.sum() == devices * _KEYS * rounds
    return allocated


def _add_round(memory: Memory, devices: range, ts: int) -> None:
    names = [f"default/pump-{device:06}" for device in devices]
    slots, _ = memory.slots(names, np.zeros(len(names), np.int64))
    reading, key = np.divmod(np.arange(len(names) * _KEYS), _KEYS)
    memory.windows.add(
        memory.events(slots, np.full(len(names), ts), PointRuns.singles(reading, key + 1), reading * 0.5), ts
    )

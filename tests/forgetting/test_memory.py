"""Windows in memory, on an injected clock."""

import json
import random
import tracemalloc
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from pipeline.state import rings, values
from pipeline.state.memory import Memory, PointRuns

START_MS = 1_700_000_000_000


def add(memory, records, now_ms, incarnation=0):
    """`records` are (device, ts, {key id: value}) in arrival order. They go in as a worker puts them."""
    records = sorted(records, key=lambda record: record[:2])
    names = sorted({device for device, _, _ in records})
    slots = dict(zip(names, memory.slots(names, np.full(len(names), incarnation))[0], strict=True))
    points = [
        (reading, key, value) for reading, (_, _, sent) in enumerate(records) for key, value in sent.items()
    ]
    numbers = [point for point in points if isinstance(point[2], float)]
    others = [point for point in points if not isinstance(point[2], float)]
    slot, ts = np.array([(slots[device], ts) for device, ts, _ in records]).T
    reading, key = np.array([point[:2] for point in numbers + others]).T
    texts = memory.texts.cells(pa.array([json.dumps(point[2]) for point in others], pa.string()))
    events = memory.events(
        slot, ts, PointRuns.singles(reading, key), np.append([point[2] for point in numbers], texts)
    )
    memory.note_readings(slot, ts, np.zeros(len(ts), np.uint64))
    memory.move_latest(events)
    change = memory.windows.add(events, now_ms)
    memory.tidy()
    return change


def shown(memory, device, now_ms):
    windows = defaultdict(list)
    for event in memory.recent(device, now_ms).to_pylist() if device in memory.devices() else ():
        value = json.loads(event["text"]) if event["text"] else event["value"]
        windows[event["key_id"]].append((event["ts"], value))
    return windows


def held(memory):
    return int(memory.windows.rings.count.sum())


def test_each_key_keeps_its_own_newest_events():
    memory = Memory(30, 3600)
    add(memory, [("d", START_MS, {3: "rare"})], START_MS)
    change = add(memory, [("d", START_MS + n, {1: float(n), 2: -float(n)}) for n in range(100)], START_MS)
    assert shown(memory, "d", START_MS) == {
        1: [(START_MS + n, n) for n in range(70, 100)],
        2: [(START_MS + n, -n) for n in range(70, 100)],
        3: [(START_MS, "rare")],
    }
    assert change == (200, 140, 0)


def test_a_backlog_never_pushes_out_newer_readings():
    memory = Memory(2, 3600)
    add(memory, [("d", START_MS + n, {1: float(n)}) for n in (10, 20)], START_MS)
    add(memory, [("d", START_MS + n, {1: float(n)}) for n in range(5)], START_MS)
    assert shown(memory, "d", START_MS) == {1: [(START_MS + 10, 10), (START_MS + 20, 20)]}


def test_a_new_event_erases_the_expired_ones_of_its_series_alone():
    memory = Memory(30, 60)
    add(memory, [("d", START_MS, {1: 1.0, 2: 1.0})], START_MS)
    assert add(memory, [("d", START_MS + 60_000, {1: 2.0})], START_MS + 60_000).erased_by_age == 0
    assert add(memory, [("d", START_MS + 60_001, {1: 3.0})], START_MS + 60_001).erased_by_age == 1
    assert held(memory) == 3
    assert list(shown(memory, "d", START_MS + 60_001)) == [1]


def test_the_collector_frees_silent_and_deleted_devices():
    memory = Memory(30, 60)
    add(memory, [("silent", START_MS, {1: 1.0, 2: "x" * 1000})], START_MS)
    later = START_MS + 61_000
    add(memory, [(device, later, {1: 2.0, 2: device}) for device in ("busy", "deleted", "reborn")], later)
    add(memory, [("reborn", later, {1: 3.0})], later, incarnation=1)
    assert memory.collect({"deleted": 1, "reborn": 1, "elsewhere": 1}, later) == 2
    assert set(memory.devices()) == {"busy", "reborn"}
    assert shown(memory, "busy", later) == {1: [(later, 2)], 2: [(later, "busy")]}
    assert shown(memory, "reborn", later) == {1: [(later, 3)]}
    assert held(memory) == 3
    memory.collect({}, later + 61_000)
    assert (len(memory.devices()), memory.windows.rings.ts.nbytes) == (0, 0)


@pytest.mark.parametrize("max_data", [1, 2, 5, 30, 200])
@pytest.mark.parametrize("seed", range(3))
def test_windows_equal_a_plain_model(seed, max_data, monkeypatch):
    monkeypatch.setattr(rings, "_MOVED_AT_ONCE", 16)
    monkeypatch.setattr(values, "_SPARE_BYTES", 0)
    chance, memory, now_ms = random.Random(seed), Memory(max_data, 20), START_MS
    model = defaultdict(lambda: defaultdict(list))
    for _ in range(120):
        now_ms += chance.choice([0, 10, 100, 500, 500, 3000, 3000, 19_000])
        records = [
            (
                f"d{int(chance.expovariate(0.5))}",
                now_ms - (chance.randrange(0, 25_000, 500) if chance.random() < 0.05 else 0),
                {
                    key: chance.choice([chance.random(), chance.random(), f"é{chance.random()}", True, [1]])
                    for key in chance.sample(range(1, 6), chance.randint(1, 3))
                },
            )
            for _ in range(chance.choice([1, 3, 20, 150]))
        ]
        add(memory, records, now_ms)
        for device, ts, sent in records:
            for key, value in sent.items():
                window = sorted([*model[device][key], (ts, value)], key=lambda event: event[0])
                model[device][key] = window[-max_data:]
        if collected := chance.random() < 0.2:
            memory.collect({}, now_ms)
        live = 0
        for device, windows in model.items():
            fresh = {key: [e for e in events if now_ms - e[0] <= 20_000] for key, events in windows.items()}
            assert shown(memory, device, now_ms) == {key: events for key, events in fresh.items() if events}
            live += sum(map(len, fresh.values()))
        assert held(memory) == live or not collected


def test_memory_stays_within_24_bytes_a_number_and_200_a_series():
    devices, keys = 2000, 8

    def add_round(number, part):
        names = [f"default/pump-{device:06}" for device in range(part, devices, 4)]
        slots, ts = memory.slots(names, np.zeros(len(names), int))[0], np.full(len(names), START_MS + number)
        reading, key = np.divmod(np.arange(len(names) * keys), keys)
        memory.windows.add(
            memory.events(slots, ts, PointRuns.singles(reading, key + 1), reading * 0.5), START_MS
        )

    memory = Memory(30, 3600)
    add_round(0, 0)  # NumPy imports some of itself on first use.
    tracemalloc.start()
    try:
        memory = Memory(30, 3600)
        for number in range(40):
            for part in range(4):
                add_round(number, part)
                assert tracemalloc.get_traced_memory()[0] <= 24 * held(memory) + 200 * devices * keys
    finally:
        tracemalloc.stop()
    assert held(memory) == 30 * devices * keys

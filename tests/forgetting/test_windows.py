"""The state manager in real workers."""

import random
import signal

import httpx
import msgspec
import pytest

from pipeline.clock import DAY_MS, now_ms
from pipeline.control.owners import SIGNATURE_HEADER, WINDOWS_PATH, WindowRequest, home_of, signature
from pipeline.errors import Refused
from pipeline.settings import Settings
from pipeline.store import windows
from tests.forgetting.support import count, events_on_disk, served, viewed
from tests.support.deployment import eventually

ERASED = "tidemark_erased_events_total"
COMPACTIONS = "tidemark_compaction_duration_seconds_count"


def from_memory(deployment, device):
    def answer():
        held, source = served(deployment, device)
        return source == "memory" and [held]

    return eventually(answer, what=f"a worker to serve {device}")[0]


def ask(worker, settings, request):
    body = msgspec.json.encode(request)
    headers = {SIGNATURE_HEADER: signature(settings, body)}
    return httpx.post(worker.url + WINDOWS_PATH, content=body, headers=headers).status_code


def test_memory_and_the_view_hold_the_newest_of_every_type(stack):
    start = now_ms() - 60_000
    odd = {"text": "007", "flag": True, "json": {"a": [1]}, "big": 2**60}
    busy = [("pump", start + n, {"flow": n, "heat": n / 2}) for n in range(1, 101)]
    stack.send([("pump", start, odd), *busy])
    late, expired, corrected = start + 5, start - 3_600_000, start + 100
    stack.send([busy[-1], *(("pump", ts, {"flow": "x"}) for ts in (late, expired, corrected))])
    expected = {key: [(start, value)] for key, value in odd.items()} | {
        "flow": [*((start + n, n) for n in range(72, 101)), (corrected, "x")],
        "heat": [(start + n, n / 2) for n in range(71, 101)],
    }
    assert served(stack, "pump") == (expected, "memory")
    assert viewed(stack, "pump") == expected
    assert count(stack, "messages", "device = 'pump'") == 104
    assert stack.worker.metric(ERASED, place="memory", by="count") == 142


def test_a_worker_answers_only_a_signed_request_under_its_own_claim(stack):
    stack.send([("valve", now_ms(), {"open": True})])
    state = stack.control.sync()
    epoch = state.owners[home_of(state, "default/valve")].epoch
    stranger = Settings(clickhouse="http://default:guess@127.0.0.1:1/x")
    assert ask(stack.worker, stack.settings, WindowRequest("default", "valve", 0, epoch)) == 200
    assert ask(stack.worker, stack.settings, WindowRequest("default", "valve", 0, epoch + 1)) == 409
    assert ask(stack.worker, stack.settings, WindowRequest("default", "valve", 1, epoch)) == 409
    assert ask(stack.worker, stranger, WindowRequest("default", "valve", 0, epoch)) == 401
    assert httpx.post(stack.worker.url + WINDOWS_PATH).status_code == 401
    assert served(stack, "never-seen") == ({}, "database")


@pytest.mark.faults
def test_windows_are_the_same_after_a_rebalance_a_freeze_and_kill_9(deployment):
    chance, start, devices = random.Random(1), now_ms() - 60_000, [f"d{n}" for n in range(8)]
    settings = {"max_data": 4, "forget_period": 1, "session_seconds": 6}
    times = iter(chance.sample(range(10_000), 1000))
    model = {device: {} for device in devices}

    def traffic(active):
        readings = [
            (device, start + next(times), {chance.choice("abc"): chance.choice([chance.random(), device])})
            for device in active * 8
        ]
        deployment.send(readings)
        for device, ts, values in readings:
            for key, value in values.items():
                model[device][key] = sorted([*model[device].get(key, []), (ts, value)])[-4:]

    def check():
        assert {device: from_memory(deployment, device) for device in devices} == model
        assert {device: viewed(deployment, device) for device in devices} == model

    def owners():
        return {owner.address for owner in deployment.control.sync().owners.values()}

    first = deployment.start_worker(**settings)
    traffic(devices)
    check()

    second = deployment.start_worker(**settings)
    eventually(lambda: owners() == {first.url, second.url})
    traffic(devices[::2])  # Some are read before their next message, and some after it.
    check()
    traffic(devices)
    check()

    state = deployment.control.sync()
    device = next(
        each for each in devices if state.owners[home_of(state, f"default/{each}")].address == first.url
    )
    first.process.send_signal(signal.SIGSTOP)
    assert served(deployment, device) == (model[device], "database")
    first.stop(signal.SIGKILL)
    traffic(devices[1::2])
    check()


def test_the_database_is_cut_by_count_only_on_an_insert_once_the_period_has_passed(deployment):
    worker = deployment.start_worker(max_data=3, forget_period=1)
    start = now_ms()
    deployment.send([("pump", start, {"rare": 1}), *(("pump", start + n, {"busy": n}) for n in range(1, 11))])
    eventually(lambda: worker.metric(ERASED, place="database", by="count") == 7)
    assert events_on_disk(deployment, "pump") == {"rare": 1, "busy": 3}

    windows.publish_limits(deployment.store, 2, 3600)
    compactions = worker.metric(COMPACTIONS)
    for done in (1, 2):  # Neither reading is recent, so nothing is inserted into the windows.
        deployment.send([("another", start - done * DAY_MS, {"busy": 1})])
        eventually(lambda done=done: worker.metric(COMPACTIONS) >= compactions + done)
    assert events_on_disk(deployment, "pump") == {"rare": 1, "busy": 3}
    deployment.send([("another", start, {"busy": 1})])
    eventually(lambda: worker.metric(ERASED, place="database", by="count") == 8)
    assert events_on_disk(deployment, "pump") == {"rare": 1, "busy": 2}


def test_the_collector_empties_the_table_and_memory_without_traffic(deployment):
    worker = deployment.start_worker(forget_time=5, forget_period=1)
    now = now_ms()
    deployment.send([("pump", now, {"flow": 1, "state": "on"}), ("pump", now - 60_000, {"flow": 0})])
    eventually(lambda: worker.metric("tidemark_window_series") == 2)
    assert events_on_disk(deployment, "pump") == {"flow": 1, "state": 1}
    for place in ("memory", "database"):
        eventually(lambda place=place: worker.metric(ERASED, place=place, by="age") == 2)
    assert (count(deployment, "recent_records"), worker.metric("tidemark_window_events")) == (0, 0)
    assert worker.metric("tidemark_collector_last_success_timestamp_seconds") > now / 1000

    # The device has left memory, and is met again as after a restart.
    deployment.send([("pump", now, {"flow": 1, "state": "on"}), ("pump", now - 1, {"flow": 7})])
    assert count(deployment, "messages") == 3
    assert deployment.rows("SELECT number FROM latest WHERE key = 'flow'") == [{"number": 1}]


@pytest.mark.parametrize("name", ["MAX_DATA", "FORGET_TIME", "FORGET_PERIOD"])
@pytest.mark.parametrize(("suffix", "value"), [("", "0"), ("", "-1"), ("", "1h"), ("", "9" * 20), ("S", "5")])
def test_a_wrong_or_misspelt_setting_is_refused(name, suffix, value, monkeypatch):
    monkeypatch.setenv(f"TIDEMARK_{name}{suffix}", value)
    with pytest.raises(Refused, match=rf"TIDEMARK_{name}\b"):
        Settings.load()

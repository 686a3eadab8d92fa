"""What a stream shows, on the real stack."""

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import psutil
import pytest

from pipeline.control.events import DeleteDevice, SaveFlow
from tests.live.streams import T0, Stream, new_device, send
from tests.support.api import new_key, new_org
from tests.support.deployment import eventually


@pytest.fixture(scope="module", autouse=True)
def idle(stack, api):
    """Opened before the first test, so that the last need not wait long."""
    with closing(Stream(stack.server.url, stack.variables["api_key"], device="silent")) as stream:
        yield stream


def test_a_watcher_gets_the_latest_values_and_then_what_moves(stack, watch):
    device = 'hall/3 "ş"\u2028'
    values = {"flow (l,min)": 21, "big": 2**60, "on": True, "note": 'a\n\ndata: "b"', "nest": {"a": [1.5]}}
    send(stack, device, (0, {"flow (l,min)": 1}), (1, values))
    stream = watch(device=device)
    assert sorted(stream.events, key=lambda event: event["key"]) == [
        {"device": device, "key": key, "ts": T0 + 1, "value": values[key]} for key in sorted(values)
    ]
    send(stack, device, (2, {"on": 1e-300}))
    stream.wait_for("on", 1e-300)
    assert stream.events[len(values) :] == [{"device": device, "key": "on", "ts": T0 + 2, "value": 1e-300}]


def test_a_stream_shows_only_its_organisation_devices_and_keys(stack, api, watch):
    org, other = new_org(api), new_org(api)
    streams = {
        "a.x a.y a.z b.x b.y b.z c.x c.y c.z": watch(org=org),
        "a.x a.z b.x b.z c.x c.z": watch(org=org, key=["x", "z"]),
        "a.x a.y a.z": watch(org=org, device="a"),
        "b.y b.z c.y c.z": watch(org=org, device=["b", "c"], key=["y", "z"]),
    }
    foreign = watch(org=other, device="a")
    send(stack, "a", (0, {"z": "foreign", "y": "foreign"}), org=other)
    for device in "abc":
        send(stack, device, (0, {"x": 1, "y": 1, "z": device}), org=org)
    send(stack, "a", (1, {"z": "last"}), org=org)
    send(stack, "c", (1, {"z": "last"}), org=org)
    for expected, stream in streams.items():
        stream.wait_for("z", "last")
        assert {f"{each['device']}.{each['key']}" for each in stream.events} == set(expected.split())
        assert "foreign" not in [each["value"] for each in stream.events]
    assert [each["value"] for each in foreign.events] == ["foreign", "foreign"]


@pytest.mark.parametrize(
    ("after_ms", "values", "kind"),
    [
        pytest.param(20, {"debug": 2}, "telemetry", id="a filtered key"),
        pytest.param(10, {"level": 1}, "telemetry", id="a duplicate"),
        pytest.param(5, {"level": 2}, "telemetry", id="a late reading"),
        pytest.param(5, {"level": 2, "new": 2}, "telemetry", id="a late reading beside a new key"),
        pytest.param(10, {"level": 2}, "telemetry", id="a correction"),
        pytest.param(10, {"level": 2, "new": 2}, "telemetry", id="a correction beside a new key"),
        pytest.param(20, {"level": 2}, "attributes", id="an attribute"),
    ],
)
def test_what_moves_no_latest_value_never_shows(stack, api, watch, after_ms, values, kind):
    org = new_org(api)
    flow = "steps: [drop: [debug], {if: msg.kind = 'telemetry', then: [save_telemetry]}, save_attributes]"
    stack.control.submit(SaveFlow(org, "root", flow))
    send(stack, "d", (10, {"level": 1}), org=org)
    stream = watch(org=org, device="d")
    send(stack, "d", (after_ms, values), org=org, kind=kind)
    send(stack, "d", (30, {"end": True}), org=org)
    stream.wait_for("end", True)
    assert (stream.values("level"), stream.values("debug")) == ([1], [])
    assert stream.values("new") == ([2] if "new" in values else [])


def write_fast(stack, device, count):
    with stack.producer() as producer:
        started = time.monotonic()
        for number in range(count):
            time.sleep(max(started + number / 200 - time.monotonic(), 0))
            producer.send(device, {"n": number}, T0 + number)


def test_a_key_written_200_times_a_second_gives_four_updates_and_is_all_stored(stack, watch):
    stream = watch(device=(device := new_device()))
    started = time.monotonic()
    write_fast(stack, device, 600)
    stream.wait_for("n", 599)
    shown = stream.values("n")
    assert shown == sorted(set(shown))
    assert len(shown) <= 1 + 4 * (stream.times[-1] - started)
    assert stack.rows("SELECT count() AS n FROM readings WHERE device = {d:String}", d=device) == [{"n": 600}]


def test_nothing_falls_between_the_snapshot_and_the_stream(stack, watch):
    """Each key is written once, so no later value can cover for a lost one."""
    device, enough, written = new_device(), threading.Event(), []

    def write():
        with stack.producer() as producer:
            while not enough.wait(0.02) and len(written) < 1500:
                producer.send(device, {f"k{len(written)}": 1}, T0)
                written.append(f"k{len(written)}")

    (writer := threading.Thread(target=write)).start()
    try:
        streams = [watch(device=device) for _ in range(8)]
    finally:
        enough.set()
        writer.join()
    send(stack, device, (1, {"end": True}))
    for stream in streams:
        stream.wait_for("end", True)
        assert sorted(event["key"] for event in stream.events) == sorted([*written, "end"])


def test_a_deleted_device_starts_over(stack, watch):
    send(stack, device := new_device(), (10, {"level": 1, "old": 1}))
    stream = watch(device=device)
    stack.control.submit(DeleteDevice("default", device))
    assert watch(device=device).events == []
    send(stack, device, (5, {"level": 2}))
    stream.wait_for("level", 2)
    assert (stream.values("level"), stream.values("old")) == ([1, 2], [1])


def test_a_watcher_that_stops_reading_holds_bounded_memory_and_delays_nobody(stack, watch):
    device, rounds, stalled_count = new_device(), 12, 20
    stalled = [watch(device=device, paused=True) for _ in range(stalled_count)]
    brisk, resident = watch(device=device, key="round"), []
    for number in range(rounds):
        texts = [{f"k{part}.{at}": f"{number:060000}" for at in range(16)} for part in range(3)]
        send(stack, device, *((number, values) for values in [*texts, {"round": number}]))
        brisk.wait_for("round", number)
        resident.append(psutil.Process(stack.server.process.pid).memory_info().rss)
    # A round is 2.9 MB for each stalled watcher, and sockets hold the first few.
    assert resident[-1] - max(resident[:6]) < 6 * stalled_count * 2.9e6 / 4

    stalled[0].resume()
    stalled[0].wait_for("round", rounds - 1)
    stalled[0].wait_for("k2.15", f"{rounds - 1:060000}")
    assert len(stalled[0].values("round")) <= rounds / 2


def test_revoking_a_key_ends_its_stream(stack, api, watch):
    revoked, kept = (api.post("/orgs/default/api-keys", json={"scope": "read"}).json() for _ in range(2))
    ending, lasting = (watch(api_key=each["key"], device=(device := "revoking")) for each in (revoked, kept))
    api.delete(f"/orgs/default/api-keys/{revoked['id']}").raise_for_status()
    eventually(lambda: ending.ended)
    assert ending.error["code"] == "unauthorized"
    send(stack, device, (0, {"level": 1}))
    lasting.wait_for("level", 1)


def test_who_may_watch_and_what(api):
    def status(scope, org, **query):
        key = new_key(api, "default", scope)
        with api.stream(
            "GET", f"/orgs/{org}/live", params=query, headers={"Authorization": f"Bearer {key}"}
        ) as r:
            return r.status_code

    assert status("read", "default", device="d") == 200
    assert status("write", "default", device="d") == 403
    assert status("manage", new_org(api)) == 403
    assert status("read", "default", device=list(range(201))) == 400
    assert api.get("/orgs/nobody/live").status_code == 404


def test_the_gauge_counts_watchers_until_they_hang_up(stack, watch):
    streams = [watch(device="counted") for _ in range(3)]
    eventually(lambda: stack.server.metric("tidemark_watchers") == 4)
    for stream in streams:
        stream.close()
    eventually(lambda: stack.server.metric("tidemark_watchers") == 1)  # The idle one.


def test_the_watch_command_prints_values_as_they_come(stack, api):
    send(stack, device := new_device(), (0, {"level": "a\u2028b", "other": 1}))
    command = [sys.executable, "-m", "pipeline", "watch", device, "--key", "level", "--json"]
    with subprocess.Popen(command, env=stack.environment(), stdout=subprocess.PIPE) as watching:
        try:
            first = json.loads(watching.stdout.readline())
            send(stack, device, (1, {"level": 2}))
            second = json.loads(watching.stdout.readline())
        finally:
            watching.send_signal(signal.SIGINT)
    assert first == {"device": device, "key": "level", "ts": T0, "value": "a\u2028b"}
    assert second == {"device": device, "key": "level", "ts": T0 + 1, "value": 2}


def test_a_silent_stream_is_kept_alive(idle):
    eventually(lambda: "keep-alive" in idle.comments)
    assert idle.events == []

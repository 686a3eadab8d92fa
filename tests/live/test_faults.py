"""Streams while workers, ClickHouse and the server itself come and go."""

import signal
from contextlib import closing

import pytest

from tests.faults.rig import Rig
from tests.live.streams import T0, Stream, send
from tests.support.deployment import eventually

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def rig(kafka_server, clickhouse_server, tmp_path_factory):
    with Rig(kafka_server, clickhouse_server, tmp_path_factory.mktemp("rig"), session_seconds=4) as shared:
        shared.add_worker()
        shared.server = shared.start_api()
        yield shared


def watching(rig, **query):
    return closing(Stream(rig.server.url, rig.variables["api_key"], **query))


@pytest.mark.parametrize("merged", [False, True])
def test_nothing_shows_before_it_is_committed(rig, merged):
    """With `merged`, the uncommitted row has taken the committed one's place on disk."""
    device = f"held-{merged}"
    rig.store.execute(f"SYSTEM {'START' if merged else 'STOP'} MERGES latest_values")
    send(rig, device, (0, {"level": 1}))
    with watching(rig, device=device) as early:
        struck = rig.order("spread", "SIGSTOP")
        with rig.producer() as producer:
            producer.send(device, {"level": 2}, T0 + 1)
        worker, _ = struck()
        try:
            if merged:
                rig.store.execute("OPTIMIZE TABLE latest_values FINAL")
            assert rig.rows("SELECT number FROM latest WHERE device = {d:String}", d=device) == [
                {"number": 2}
            ]
            late = Stream(rig.server.url, rig.variables["api_key"], device=device)
            assert early.values("level") == [1]
            assert late.values("level") == ([] if merged else [1])
        finally:
            worker.process.send_signal(signal.SIGCONT)
        with closing(late):
            early.wait_for("level", 2)
            late.wait_for("level", 2)
        assert early.values("level") == [1, 2]


def test_a_stream_carries_on_across_rebalances_and_a_crash_in_mid_commit(rig):
    devices = [f"moving-{number}" for number in range(12)]

    def send_to_all(number):
        with rig.producer() as producer:
            for device in devices:
                producer.send(device, {device: number}, T0 + number)
        for device in devices:
            stream.wait_for(device, number)

    with watching(rig, device=devices) as stream:
        send_to_all(1)
        rig.add_worker()
        eventually(lambda: len(rig.owners()) == 2)
        send_to_all(2)
        struck = rig.order("spread", "SIGKILL")
        send_to_all(3)
        rig.end(struck()[0])
        send_to_all(4)
    assert [stream.values(device) for device in devices] == [[1, 2, 3, 4]] * len(devices)


def test_a_stream_waits_out_a_clickhouse_outage(rig):
    send(rig, "patient", (0, {"level": 1}))
    with watching(rig, device="patient") as stream:
        rig.clickhouse.kill()
        try:
            with pytest.raises(AssertionError, match="unavailable"):
                watching(rig, device="patient")
        finally:
            rig.clickhouse.restart()
        send(rig, "patient", (1, {"level": 2}))
        stream.wait_for("level", 2)
    assert stream.values("level") == [1, 2]


def test_watchers_do_not_hold_up_the_servers_shutdown(rig):
    for part in range(12):  # More than sockets hold.
        send(rig, "bulky", (0, {f"k{part}.{at}": "x" * 60_000 for at in range(16)}))
    with watching(rig, device="quiet") as stream, watching(rig, device="bulky", paused=True):
        rig.server.stop()
        eventually(lambda: stream.ended)
    assert "stopping" in stream.error["message"]
    assert "graceful shutdown exceeded" not in rig.server.log

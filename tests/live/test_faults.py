"""Streams while workers, ClickHouse and the server itself come and go."""

import signal
from contextlib import closing

import pytest

from pipeline.store.compaction.schedule import measure_head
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


def test_nothing_shows_before_its_batch_is_inserted(rig):
    send(rig, "held", (0, {"level": 1}))
    with watching(rig, device="held") as early:
        struck = rig.order("inserting", "SIGSTOP")
        with rig.producer() as producer:
            producer.send("held", {"level": 2}, T0 + 1)
        worker, _ = struck()
        try:
            assert rig.rows("SELECT number FROM latest WHERE device = 'held'") == [{"number": 1}]
            late = Stream(rig.server.url, rig.variables["api_key"], device="held")
            assert early.values("level") == late.values("level") == [1]
        finally:
            worker.process.send_signal(signal.SIGCONT)
        with closing(late):
            early.wait_for("level", 2)
            late.wait_for("level", 2)
    assert early.values("level") == late.values("level") == [1, 2]


def test_a_stream_misses_and_repeats_nothing_across_compactions(rig):
    send(rig, "steady", (10, {"level": 0, "still": 0}))
    with watching(rig, device="steady") as stream:
        for number in range(1, 4):
            with rig.hurried():
                send(rig, "steady", (10 + number, {"level": number}), (number, {"still": -1}))
            rig.compact(everything=number > 1)
            stream.wait_for("level", number)
    assert (stream.values("level"), stream.values("still")) == ([0, 1, 2, 3], [0])


@pytest.mark.parametrize("merged", [False, True])
def test_a_watcher_whose_cursor_is_older_than_the_compacted_segments_gets_what_moved(rig, merged):
    """Without `merged`, each compaction's candidate for a latest value is still on disk."""
    device = f"asleep-{merged}"
    send(rig, device, (10, {"level": 1, "still": 1}))
    rig.compact()
    with watching(rig, device=device) as stream:
        rig.server.process.send_signal(signal.SIGSTOP)
        rig.store.execute("SYSTEM STOP MERGES latest_values")
        try:
            for readings in [(11, {"level": 2, "new": 2})], [(12, {"level": 3}), (5, {"still": -1})]:
                send(rig, device, *readings)
                rig.compact()
            assert measure_head(rig.store).rows == 0
            if merged:
                rig.store.execute("SYSTEM START MERGES latest_values")
                rig.store.execute("OPTIMIZE TABLE latest_values FINAL")
        finally:
            rig.server.process.send_signal(signal.SIGCONT)
        stream.wait_for("level", 3)
        rig.store.execute("SYSTEM START MERGES latest_values")
        send(rig, device, (13, {"level": 4}))
        stream.wait_for("level", 4)
    assert [stream.values(key) for key in ("level", "still", "new")] == [[1, 3, 4], [1], [2]]


def test_a_stream_carries_on_across_rebalances_and_a_crash_right_after_a_commit(rig):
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
        struck = rig.order("inserted", "SIGKILL")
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

import shutil
import threading
import time
from types import SimpleNamespace

import pytest

from pipeline.admin.backups import back_up
from pipeline.broker.topics import CONTROL, DEAD_LETTERS, MESSAGES
from pipeline.clock import now_ms
from pipeline.control.events import Claim, DeleteDevice
from pipeline.errors import Unavailable
from pipeline.local.clickhouse import ClickHouseServer
from pipeline.store import backups
from pipeline.store.checkpoints import load_checkpoints
from pipeline.store.compaction import claims, run
from pipeline.store.head import READING, HeadWriter, Superseded, head_rows
from tests.support.deployment import Deployment, eventually

KEYS = "SELECT key, id FROM keys ORDER BY id"


def points(deployment):
    """Each message has one number, so everything that counts must give the same figure."""
    (counts,) = deployment.rows("""
        SELECT (SELECT count() FROM readings), (SELECT sum(count) FROM rollup_1m),
            (SELECT sum(count) FROM rollup_1h), (SELECT sum(count) FROM rollup_1d),
            (SELECT sum(data_points) FROM usage)
    """)
    assert len(set(counts.values())) == 1, counts
    return counts.popitem()[1]


def offsets(deployment):
    return sum(point.offset for point in load_checkpoints(deployment.store).values())


def send(producer, first_ms, number):
    producer.send(f"pump-{number % 20}", {f"key-{number // 50}": number}, first_ms + number)


def succeeds(done):
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def saved(kafka_server, clickhouse_server, tmp_path_factory):
    """A full backup, then an incremental one, taken while two workers store and compact a steady stream."""
    with Deployment(kafka_server, clickhouse_server, tmp_path_factory.mktemp("backup")) as source:
        workers = [source.start_worker(wait=wait, forget_period=1) for wait in (False, True)]
        name, first_ms, stop, sent = source.store.database, now_ms(), threading.Event(), []

        def stream():
            with source.producer() as producer:
                while not stop.wait(0.005) and len(sent) < 50_000:
                    send(producer, first_ms, len(sent))
                    sent.append(None)

        sender = threading.Thread(target=stream)
        sender.start()
        try:
            for arguments in (
                [f"File('{name}-0')"],
                [f"File('{name}-1')", "--base", f"File('{name}-0')"],
                [],
            ):
                before = offsets(source)
                eventually(lambda: offsets(source) > before + 100)  # noqa: B023
                if arguments:
                    succeeds(source.run("backup", *arguments))
        finally:
            stop.set()
            sender.join()
        source.drain()
        assert points(source) == len(sent)
        assert "workers are running" in source.run("restore", f"File('{name}-1')").stderr
        for worker in workers:
            worker.stop()
        eventually(lambda: not source.topics.has_workers())
        yield SimpleNamespace(
            source=source, name=name, first_ms=first_ms, sent=len(sent), keys=source.rows(KEYS)
        )


def test_a_store_in_use_is_not_replaced(saved):
    refused = saved.source.run("restore", f"File('{saved.name}-0')")
    assert refused.returncode == 2
    assert "is in use" in refused.stderr
    assert points(saved.source) == saved.sent


def test_with_kafka_intact_a_restore_loses_nothing(saved):
    source = saved.source
    source.store.execute(f"DROP DATABASE {saved.name} SYNC")
    succeeds(source.run("restore", f"File('{saved.name}-0')"))
    assert 0 < points(source) == offsets(source) < saved.sent
    worker = source.start_worker()
    source.drain()
    assert (points(source), source.rows(KEYS)) == (saved.sent, saved.keys)
    worker.stop()


def test_an_unused_store_is_replaced(saved, deployment):
    succeeds(deployment.run("restore", f"File('{saved.name}-0')", "--database", saved.name))
    assert 0 < points(deployment) == offsets(deployment) < saved.sent


def test_an_empty_stack_carries_on_with_the_same_key_ids(saved, kafka_server, clickhouse_server, tmp_path):
    shutil.copytree(clickhouse_server.folder / "data/backups", tmp_path / "data/backups")
    with ClickHouseServer(tmp_path) as server, Deployment(kafka_server, server, tmp_path) as target:
        target.store.execute(f"DROP DATABASE {target.store.database} SYNC")
        topics = list(map(target.topic, (MESSAGES, DEAD_LETTERS, CONTROL)))
        for deleted in target.admin.delete_topics(topics).values():
            deleted.result()
        eventually(lambda: not target.admin.list_topics(timeout=30).topics.keys() & set(topics))

        succeeds(target.run("restore", f"File('{saved.name}-1')", "--database", saved.name))
        restored, keys = points(target), target.rows(KEYS)
        assert 0 < restored == offsets(target) < saved.sent
        assert keys == saved.keys[: len(keys)] != []

        target.start_worker()
        with target.producer() as producer:
            send(producer, saved.first_ms, 0)  # A resend of what the backup holds.
            producer.send("pump-0", {"key-0": -1.0, "new": -2.0})
        target.drain()
        assert target.rows(KEYS) == [*keys, {"key": "new", "id": len(keys) + 1}]
        assert points(target) == restored + 2
        newest = target.rows("SELECT key FROM latest WHERE number < 0 ORDER BY key")
        assert newest == [{"key": "key-0"}, {"key": "new"}]


def test_no_batch_or_compaction_that_began_before_a_backup_writes_after_it(deployment):
    epoch = deployment.control.submit(Claim([0], ""))[0].sequence
    writer, claim = HeadWriter(deployment.store, epoch, [0]), claims.Claim(deployment.store)

    def write(device):
        writer.commit([head_rows(READING, 1, {"org": ["default"], "device": [device], "ts": [now_ms()]})])

    write("early")
    succeeds(deployment.run("backup", f"File('{deployment.store.database}')"))
    with pytest.raises(Superseded):
        write("late")
    with pytest.raises(Unavailable, match="another process"):
        run(claim)
    assert deployment.rows("SELECT device FROM messages") == [{"device": "early"}]


def test_a_deletion_as_the_backup_begins_is_reported(deployment, monkeypatch):
    start = backups.start_backup

    def disturbed(*arguments):
        deployment.control.submit(DeleteDevice("default", "pump"))
        return start(*arguments)

    monkeypatch.setattr(backups, "start_backup", disturbed)
    with pytest.raises(Unavailable, match="take another"):
        back_up(deployment.control, deployment.topics, deployment.store, f"File('{time.time_ns()}')")


def test_a_backup_that_never_begins_lets_the_workers_go(deployment, monkeypatch):
    stuck = SimpleNamespace(progress=lambda: backups.Progress(0, 0, False))
    monkeypatch.setattr(backups, "start_backup", lambda *_: stuck)
    monkeypatch.setattr("pipeline.admin.backups._MOST_HELD_SECONDS", 1)
    with pytest.raises(Unavailable, match="copied nothing"):
        back_up(deployment.control, deployment.topics, deployment.store, "File('stuck')")
    assert not deployment.control.sync().homes.hold


@pytest.mark.parametrize(
    ("command", "place", "complaint"),
    [
        ("backup", "monday", "monday"),
        ("backup", "Disk('none', 'monday')", "disk"),
        ("restore", "File('none')", "not found"),
    ],
)
def test_a_wrong_place_is_refused_and_holds_no_worker(deployment, command, place, complaint):
    refused = deployment.run(command, place)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1), refused.stderr
    assert complaint in refused.stderr.lower()
    succeeds(deployment.run("migrate"))
    assert not deployment.control.sync().homes.hold

"""Deleting devices, on real workers."""

import signal

import pytest

from pipeline.clock import DAY_MS, now_ms
from pipeline.control.deletion import delete_device, progress, purge
from pipeline.control.events import Org
from pipeline.control.plans import create_org
from pipeline.errors import NotFound
from pipeline.store.compaction.hours import DENSE_RECORDS
from pipeline.store.purges import TABLES
from tests.forgetting.support import count, hurry_file_removal, served
from tests.support.deployment import Deployment, eventually

ROLLUPS = ["rollup_1m", "rollup_1h", "rollup_1d"]
VIEWS = ["messages", "readings", "latest", "attributes", "recent", "devices", "dead_letters", *ROLLUPS]
START_MS = now_ms()


@pytest.fixture(scope="module")
def stack(kafka_server, clickhouse_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deletion")
    with Deployment(kafka_server, clickhouse_server, folder, session_seconds=6) as shared:
        hurry_file_removal(shared)
        shared.worker = shared.start_worker()
        yield shared


def populate(stack, device, org="default", ages=(0, 1, 200)):
    """Leaves something in every view."""
    with stack.producer(org) as producer:
        for age in ages:
            producer.send(device, {"flow": age, "state": "on"}, START_MS - age * DAY_MS)
        producer.send(device, {"firmware": "1.2"}, kind="attributes")
        producer.send(device, {"flow": 1}, START_MS + DAY_MS)
    stack.store.execute(
        """
        INSERT INTO credentials (digest, org, device, incarnation)
        SELECT toString(generateUUIDv4()), {org:String}, {device:String}, {incarnation:UInt32}
        """,
        {"org": org, "device": device, "incarnation": stack.control.sync().incarnation(org, device)},
    )


def rows_of(stack, sources, device, org="default"):
    where = "org = {org:String} AND device = {device:String}"
    found = {
        source: sorted(map(str, stack.rows(f"SELECT * FROM {source} WHERE {where}", org=org, device=device)))
        for source in sources
    }
    return {source: rows for source, rows in found.items() if rows}


def state_of(stack, device):
    return progress(stack.store, "default", device).state


def wait_until_gone(stack, device):
    eventually(lambda: state_of(stack, device) == "done", what=f"{device} to be purged")


def test_every_table_that_names_a_device_is_purged(stack):
    naming = stack.rows("""
        SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'
            AND (database, name, 'device') IN (SELECT database, table, name FROM system.columns)
    """)
    assert {row["name"] for row in naming} == set(TABLES)


def test_a_device_leaves_reads_at_once_and_then_the_disk_and_others_stay(stack):
    device = "hall/3 'ş'"
    create_org(stack.control, Org("other"))
    for each, org in ((device, "default"), (device, "other"), ("neighbour", "default")):
        populate(stack, each, org)
    stack.send([(device, START_MS - DAY_MS + 1 + ms, {"flow": 1}) for ms in range(2 * DENSE_RECORDS)])
    stack.compact()
    stack.send([(device, START_MS + 1, {"flow": 1})])
    for table in ("touched_hours", "surplus_events", "partial_hours"):  # Empty but in rare moments.
        sql = f"INSERT INTO {table} (org, device) SELECT 'default', {{device:String}}"
        stack.store.execute(sql, {"device": device})

    def others():
        kept = stack.rows("SELECT * FROM usage ORDER BY ALL"), stack.rows("SELECT * FROM keys ORDER BY ALL")
        return rows_of(stack, VIEWS, device, "other"), rows_of(stack, VIEWS, "neighbour"), kept

    before = others()
    assert set(rows_of(stack, [*TABLES, *VIEWS], device)) == {*TABLES, *VIEWS}
    holding = {
        (table, row["_part"])
        for table in TABLES
        for row in stack.rows(f"SELECT _part FROM {table} WHERE org = 'default' AND device LIKE 'hall%'")
    }
    with pytest.raises(NotFound):
        progress(stack.store, "default", device)

    delete_device(stack.control, "default", device)
    assert (rows_of(stack, VIEWS, device), served(stack, device)[0]) == ({}, {})
    wait_until_gone(stack, device)
    assert rows_of(stack, TABLES, device) == {}
    parts = stack.rows("SELECT table, name, _state FROM system.parts WHERE database = currentDatabase()")
    assert not holding & {(part["table"], part["name"]) for part in parts}
    assert others() == before
    eventually(lambda: stack.worker.metric("tidemark_deletions_completed_total") == 1)


def test_the_same_file_gives_the_first_imports_result_in_a_deleted_id(stack, tmp_path):
    lines = [f"{START_MS - age * DAY_MS},{age}.5,s{age}" for age in (200, 1, 0)]
    (file := tmp_path / "pump.csv").write_text("\n".join(["ts,flow,state", *lines]))
    results = []
    for _ in range(2):
        assert (run := stack.run("import", file, "--device", "imported")).returncode == 0, run.stderr
        results.append((rows_of(stack, set(VIEWS) - {"devices"}, "imported"), served(stack, "imported")))
        delete_device(stack.control, "default", "imported")
    assert results[0] == results[1]
    assert len(results[0][0]["rollup_1d"]) == 3
    wait_until_gone(stack, "imported")


def test_a_purge_spares_the_next_incarnation_of_the_device(stack):
    populate(stack, "reborn", ages=[0])
    stack.drain()
    stack.store.execute("SYSTEM STOP MERGES credentials")  # The first table of a purge.
    delete_device(stack.control, "default", "reborn")
    populate(stack, "reborn", ages=[0])
    stack.drain()
    before = rows_of(stack, VIEWS, "reborn")
    stack.store.execute("SYSTEM START MERGES credentials")
    wait_until_gone(stack, "reborn")
    assert rows_of(stack, VIEWS, "reborn") == before
    assert (len(before["messages"]), count(stack, "credentials", "device = 'reborn'")) == (1, 1)


def test_a_detached_part_holds_a_deletion_open_and_is_purged_once_attached(stack):
    populate(stack, "detached", ages=[50])
    stack.drain()
    stack.compact()
    day = stack.rows("SELECT _partition_id AS id FROM raw_records WHERE device = 'detached'")[0]["id"]
    stack.store.execute(f"ALTER TABLE raw_records DETACH PARTITION ID '{day}'")
    delete_device(stack.control, "default", "detached")
    eventually(
        lambda: f"raw_records/{day}" in (progress(stack.store, "default", "detached").waiting_for or "")
    )
    assert stack.worker.metric("tidemark_deletions_pending") == 1
    assert stack.worker.metric("tidemark_oldest_pending_deletion_seconds") > 0
    stack.store.execute(f"ALTER TABLE raw_records ATTACH PARTITION ID '{day}'")
    wait_until_gone(stack, "detached")
    assert rows_of(stack, TABLES, "detached") == {}


def test_a_purge_goes_day_by_day_beside_ingest_and_resumes_after_kill_9(stack):
    populate(stack, "slow", ages=[0, 1, 2])
    stack.drain()
    stack.compact()
    stack.store.execute("SYSTEM STOP MERGES raw_records")
    delete_device(stack.control, "default", "slow")
    eventually(
        lambda: count(
            stack,
            "system.mutations",
            "database = currentDatabase() AND table = 'raw_records' AND NOT is_done",
        )
    )
    stuck = progress(stack.store, "default", "slow")
    assert (stuck.state, count(stack, "latest_values", "device = 'slow'")) == ("erasing", 0)
    assert stuck.steps - stuck.steps_done == 3 + sum(
        len(stack.rows(f"SELECT DISTINCT _partition_id FROM {table} WHERE device = 'slow'"))
        for table in ("hour_rollups", "day_rollups")
    )
    populate(stack, "meanwhile", ages=[0])
    stack.drain()
    assert count(stack, "rollup_1m", "device = 'meanwhile'") == 1

    stack.worker.stop(signal.SIGKILL)
    stack.store.execute("SYSTEM START MERGES raw_records")
    stack.worker = stack.start_worker()
    wait_until_gone(stack, "slow")
    assert rows_of(stack, TABLES, "slow") == {}
    assert progress(stack.store, "default", "slow").steps_done > stuck.steps_done


def test_one_pass_serves_many_and_neither_waiting_messages_nor_a_replay_bring_them_back(stack):
    devices = [f"many-{number}" for number in range(6)]
    for device in devices:
        populate(stack, device, ages=[0])
    stack.drain()
    stack.compact()
    stack.worker.stop()
    populate(stack, devices[0], ages=[3])
    populate(stack, "never-stored")
    for device in (devices := [*devices, "never-stored"]):
        delete_device(stack.control, "default", device)
    assert state_of(stack, devices[0]) == "queued"

    erasures = "database = currentDatabase() AND table = 'raw_records'"
    before = count(stack, "system.mutations", erasures)
    assert eventually(lambda: purge(stack.store)) == len(devices)
    assert count(stack, "system.mutations", erasures) == before + 1

    stack.compact()
    stack.store.execute("TRUNCATE TABLE checkpoints")  # The worker reads the topic from its start.
    stack.worker = stack.start_worker()
    stack.drain()
    for table in TABLES:
        assert not count(stack, table, f"device IN {tuple(devices)}"), table

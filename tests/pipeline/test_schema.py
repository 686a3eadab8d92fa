import re
from pathlib import Path

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from pipeline.clock import DAY_MS, now_ms
from pipeline.ingest.fleet import Fleet
from tests.support.deployment import Deployment, eventually

VIEWS = {
    "messages": "org device ts numbers others fingerprint revision",
    "readings": "org device key ts value",
    **dict.fromkeys(["latest", "attributes", "recent"], "org device key ts number json"),
    **dict.fromkeys(["rollup_1m", "rollup_1h", "rollup_1d"], "org device key ts sum count min max last avg"),
    "keys": "org key id",
    "devices": "org device profile last_seen online",
    "usage": "org day messages data_points",
    "dead_letters": "org device arrived_at reason detail partition offset records letter_offset",
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_have_their_public_columns(stack, view):
    assert stack.store.table(f"SELECT * FROM {view} LIMIT 1").column_names == VIEWS[view].split()


@pytest.fixture(scope="module")
def filled(stack):
    with stack.producer() as producer:
        producer.send_batch(Fleet(5000, resends=0, late=0).messages(40_000, now_ms() - 4 * DAY_MS, now_ms()))
    stack.drain()
    stack.compact()
    return stack


@pytest.mark.parametrize("view", ["messages", "readings", "latest", "rollup_1m", "rollup_1h", "rollup_1d"])
def test_filters_reach_the_index(filled, view):
    def rows_to_read(condition):
        estimate = filled.rows(f"EXPLAIN ESTIMATE SELECT * FROM {view} WHERE {condition}")
        return sum(row["rows"] for row in estimate if row["table"] != "control_records")

    everything = rows_to_read("1")
    assert rows_to_read("org = 'default' AND device = 'pump-2500'") < everything / 2
    assert rows_to_read("org = 'nobody'") < everything / 2
    if view != "latest":
        assert rows_to_read("ts < now() - INTERVAL 10 DAY") == 0


@pytest.fixture
def one_partition(kafka_server, clickhouse_server, tmp_path):
    """A worker's first fetch then brings all that waits. With several, it may come back with only some."""
    with Deployment(kafka_server, clickhouse_server, tmp_path, partitions=1) as deployment:
        yield deployment


def test_a_batch_makes_one_part_however_many_values_and_days_it_has(one_partition):
    """That is what makes it whole or absent. ClickHouse would start a new part after about a million rows."""
    deployment, values, ts = one_partition, {f"{key:x}": 1.0 for key in range(200)}, now_ms()
    deployment.store.execute("SYSTEM STOP MERGES head")
    with deployment.producer() as producer:
        for device in range(6000):
            producer.send(f"pump-{device}", values, ts - device * DAY_MS)
    deployment.start_worker(batch_seconds=10, flow_seconds=60)
    deployment.drain()
    parts = deployment.rows("SELECT count() AS rows FROM head WHERE kind = 'reading' GROUP BY _part")
    assert parts == [{"rows": 6000}]


def test_a_worker_refuses_a_topic_that_trusts_senders_clocks(deployment):
    entry = ConfigEntry("message.timestamp.type", "CreateTime", incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", deployment.topic(), incremental_configs=[entry])
    deployment.admin.incremental_alter_configs([topic])[topic].result()
    eventually(
        lambda: deployment.admin.describe_configs([topic])[topic].result()[entry.name].value == entry.value
    )
    refused = deployment.run("worker")
    assert (refused.returncode, "LogAppendTime" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"max_data": 0}, "TIDEMARK_MAX_DATA: .* greater than 0"),
        ({"maxdata": 5}, "TIDEMARK_MAXDATA .* did you mean TIDEMARK_MAX_DATA"),
        ({"clickhouse": "localhost:8123"}, "must look like http"),
    ],
)
def test_a_wrong_setting_gets_one_line(stack, setting, cause):
    refused = stack.run("worker", **setting)
    assert refused.returncode == 2
    assert re.fullmatch(f".*{cause}.*\n", refused.stderr)


def test_sql_shows_a_table_or_one_line_of_error(stack):
    assert re.search(r"│ default +│", stack.run("sql", "SELECT 'default' AS org").stdout)
    assert stack.run("sql", "-", "--format", "CSV", stdin="SELECT 1, 'a'").stdout == '1,"a"\n'
    refused = stack.run("sql", "SELECT nothing FROM readings")
    assert (refused.returncode, refused.stderr.count("\n"), "nothing" in refused.stderr) == (2, 1, True)


def test_a_filter_on_the_key_spares_the_other_keys_values(filled):
    def bytes_read(condition):
        answer = filled.store.client.query(f"SELECT sum(value) FROM readings WHERE {condition}")
        return int(answer.summary["read_bytes"])

    others_bytes = 40_000 * 7 * 8
    assert 0 < bytes_read("key = 'power'") <= bytes_read("1") - others_bytes


def test_a_worker_leaves_nothing_in_its_working_directory(stack):
    assert stack.worker.ready()
    assert not list(Path.cwd().glob(f"{stack.settings.namespace}*"))

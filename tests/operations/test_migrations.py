import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.errors import Refused
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store
from pipeline.store.migrations import known, migrate
from pipeline.store.replicas import require_right_server
from tests.operations.engine import run_statements

KEEPER = """
    <zookeeper><implementation>testkeeper</implementation></zookeeper>
    <macros><replica>one</replica></macros>
"""
TABLES = "SELECT name, engine, engine_full FROM system.tables WHERE database = '{}' ORDER BY name"


def statements_of(dry_run):
    assert dry_run.returncode == 0, dry_run.stderr
    return re.split(r";\s*\n", dry_run.stdout)[:-1]


@pytest.fixture
def new(clickhouse_server):
    """The settings of a store that does not exist yet."""
    name = f"t{uuid.uuid4().hex[:12]}"
    return {"clickhouse": clickhouse_server.url_for(name), "namespace": name}


def test_concurrent_runs_make_one_store(stack, new):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: stack.run("migrate", **new), range(4)))
    assert [run.stderr for run in runs if run.returncode] == []
    store = Store(Settings(**new))
    assert store.rows(TABLES.format(store.database)) == stack.rows(TABLES.format(stack.store.database))
    assert store.rows("SELECT kind, count() AS facts FROM facts FINAL GROUP BY kind ORDER BY kind") == [
        {"kind": kind, "facts": 1} for kind in ("homes", "org", "topic")
    ]
    assert stack.run("migrate", **new).stdout == "Topics and tables are up to date.\n"


def test_a_dry_run_prints_all_the_sql_and_changes_nothing(stack, new):
    printed = statements_of(stack.run("migrate", "--dry-run", **new))
    assert len(printed) == sum(len(migration.statements) for migration in known())
    assert not stack.rows("SELECT 1 FROM system.databases WHERE name = {name:String}", name=new["namespace"])
    assert f"{new['namespace']}.messages" not in stack.admin.list_topics(timeout=30).topics


@pytest.mark.parametrize("command", ["migrate", "worker", "serve"])
def test_a_newer_schema_is_refused(deployment, command):
    deployment.store.execute("INSERT INTO migrations (number, name) SELECT 9999, 'later'")
    refused = deployment.run(command, *(["--port", 0] if command == "serve" else []))
    assert refused.returncode == 2
    assert "at migration 9999" in refused.stderr
    assert "upgrade Tidemark" in refused.stderr


def test_a_worker_refuses_a_store_that_was_never_migrated(stack, new):
    refused = stack.run("worker", clickhouse=new["clickhouse"])
    assert (refused.returncode, "run `tidemark migrate`" in refused.stderr) == (2, True)


def test_a_running_api_stays_ready_through_the_next_migration(deployment):
    api = deployment.start_api()
    deployment.store.execute("INSERT INTO migrations (number, name) SELECT 9999, 'later'", async_insert=0)
    assert api.ready()


def test_replicated_tables_are_the_same_tables(stack, new, tmp_path):
    """chDB creates them, in a Keeper of its own, but cannot write to them."""
    printed = statements_of(stack.run("migrate", "--dry-run", clickhouse_replica="one", **new))
    *answers, tables = run_statements(
        tmp_path, KEEPER, ["CREATE DATABASE store", "USE store", *printed, TABLES.format("store")]
    )
    assert not any(answers)
    plain = {row["name"]: row for row in stack.rows(TABLES.format(stack.store.database))}
    assert {row["name"] for row in tables} == plain.keys() - {"migrations"}
    for row in tables:
        original = plain[row["name"]]
        if original["engine"].endswith("MergeTree"):
            place = f"'/clickhouse/tidemark/store/{row['name']}', '{{replica}}'"
            engine, version, rest = re.match(r"(\w+)(?:\((\w+)\))?(.*)", original["engine_full"]).groups()
            expected = f"Replicated{engine}({place}{f', {version}' if version else ''}){rest}"
            assert row["engine_full"].replace(", replicated_deduplication_window = 0", "") == expected
            assert "replicated_deduplication_window = 0" in row["engine_full"]


def test_writes_to_a_replica_ask_for_a_quorum(stack):
    question = "SELECT value FROM system.settings WHERE name = 'insert_quorum'"
    replica = Store(Settings(**stack.variables, clickhouse_replica="one"))
    assert (stack.rows(question), replica.rows(question)) == ([{"value": "0"}], [{"value": "auto"}])


def test_a_server_that_is_not_the_named_replica_is_refused(stack, new):
    with pytest.raises(Refused, match="has no `replica` macro"):
        migrate(Settings(**new, clickhouse_replica="one"))
    refused = stack.run("worker", clickhouse_replica="one")
    assert refused.returncode == 2
    assert "TIDEMARK_CLICKHOUSE_REPLICA is 'one'" in refused.stderr


@pytest.mark.parametrize(
    ("setting", "macro", "engine", "complaint"),
    [
        ("one", "two", "ReplicatedReplacingMergeTree", "is replica 'two'"),
        ("one", "one", "ReplacingMergeTree", "are not replicated: unset"),
        (None, "one", "ReplicatedReplacingMergeTree", "are replicated: set"),
    ],
)
def test_the_setting_must_agree_with_server_and_tables(new, monkeypatch, setting, macro, engine, complaint):
    store = Store(Settings(**new, clickhouse_replica=setting))
    monkeypatch.setattr(store, "rows", lambda *_: [{"name": macro, "engine": engine}])
    with pytest.raises(Refused, match=complaint):
        require_right_server(store)

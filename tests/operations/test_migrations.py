import re
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.errors import Refused
from pipeline.settings import Settings
from pipeline.store import migrations, views
from pipeline.store.clickhouse import Store
from pipeline.store.migrations import known, migrate, require_current
from pipeline.store.replicas import require_right_server
from tests.operations.engine import run_statements

KEEPER = """
    <zookeeper><implementation>testkeeper</implementation></zookeeper>
    <macros><replica>one</replica></macros>
"""
TABLES = "SELECT name, engine, engine_full FROM system.tables WHERE database = '{}' ORDER BY name"
RELEASED = {
    "0001_control": "6f4bd68fe4a8bc64",
    "0002_journal": "30d3679fd6f82971",
    "0003_history": "66dd6915b1eebc3a",
    "0004_devices": "03301cf2ecca1dc2",
    "0005_accounts": "7ddba25a86b2cc52",
    "0006_views": "1928fa8b9f4214ae",
    "0007_recent": "a6e0aac90ca2e002",
}
"""How each released file's SHA-256 begins."""


def statements_of(dry_run):
    assert dry_run.returncode == 0, dry_run.stderr
    return re.split(r";\s*\n", dry_run.stdout)[:-1]


@pytest.fixture
def new(clickhouse_server):
    """The settings of a store that does not exist yet."""
    name = f"t{uuid.uuid4().hex[:12]}"
    return {"clickhouse": clickhouse_server.url_for(name), "namespace": name}


@pytest.fixture
def own_files(new, tmp_path, monkeypatch):
    """A store whose migrations are the files that the test writes to `tmp_path`."""
    monkeypatch.setattr(migrations, "FOLDER", tmp_path)
    monkeypatch.setattr(views, "VIEWS", {})
    store = Store(Settings(**new))
    yield store
    store.execute(f"DROP DATABASE {store.database} SYNC")


@pytest.mark.parametrize(
    "ending", ["", ";", ";\n", "\n", "; -- That's all; really.", " -- the end", ";;\n/* ; */\n", ";\r\n"]
)
def test_every_statement_runs_however_the_file_ends(own_files, new, tmp_path, ending):
    (tmp_path / "0001_views.sql").write_text(
        "-- It's a comment;\n"
        "CREATE VIEW a AS SELECT 'one;\n-- \\'two' AS `x;y`; CREATE VIEW b AS SELECT 2 /* ;\n */ AS x; -- b\n"
        f"CREATE VIEW c AS SELECT 3 AS x{ending}"
    )
    migrate(Settings(**new))
    assert [own_files.rows(f"SELECT * FROM {view}") for view in "abc"] == [
        [{"x;y": "one;\n-- 'two"}],
        [{"x": 2}],
        [{"x": 3}],
    ]


def test_a_migration_that_changed_after_it_was_applied_is_refused_by_name(own_files, new, tmp_path):
    (tmp_path / "0001_first.sql").write_text("CREATE VIEW a AS SELECT 1")
    migrate(Settings(**new))
    (tmp_path / "0001_first.sql").write_text("CREATE VIEW a AS SELECT 2")
    (tmp_path / "0002_second.sql").write_text("CREATE VIEW b AS SELECT 2")
    for attempt in lambda: migrate(Settings(**new)), lambda: require_current(own_files):
        with pytest.raises(Refused, match="migration 0001_first has changed"):
            attempt()
    assert own_files.rows("SHOW TABLES") == [{"name": "a"}, {"name": "migrations"}]


def test_a_store_from_before_checksums_opens_and_gains_them(new, tmp_path, monkeypatch):
    settings, store = Settings(**new), Store(Settings(**new))
    migrate(settings)
    ledger = store.rows("SELECT * FROM migrations FINAL ORDER BY number")
    store.execute("ALTER TABLE migrations DROP COLUMN checksum")
    require_current(store)
    assert migrate(settings) == []
    assert store.rows("SELECT * FROM migrations FINAL ORDER BY number") == ledger

    monkeypatch.setattr(migrations, "FOLDER", shutil.copytree(migrations.FOLDER, tmp_path / "edited"))
    with (tmp_path / "edited/0003_history.sql").open("a") as file:
        file.write("DROP TABLE raw;")
    with pytest.raises(Refused, match="0003_history"):
        require_current(store)


def test_released_migrations_are_unchanged():
    assert {each.name: each.checksum[:16] for each in known()}.items() >= RELEASED.items()


def test_concurrent_runs_make_one_store(stack, new):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: stack.run("migrate", **new), range(4)))
    assert [run.stderr for run in runs if run.returncode] == []
    store = Store(Settings(**new))
    assert store.rows(TABLES.format(store.database)) == stack.rows(TABLES.format(stack.store.database))
    assert store.rows(
        "SELECT kind, count() AS facts FROM control_records FINAL GROUP BY kind ORDER BY kind"
    ) == [{"kind": kind, "facts": 1} for kind in ("homes", "org", "topic")]
    assert stack.run("migrate", **new).stdout == "Topics and tables are up to date.\n"


def test_a_dry_run_prints_all_the_sql_and_changes_nothing(stack, new):
    printed = statements_of(stack.run("migrate", "--dry-run", **new))
    created = {re.search(r"^CREATE [A-Z ]+ (\w+)", each, re.MULTILINE)[1] for each in printed}
    assert created == {row["name"] for row in stack.rows("SHOW TABLES")} - {"migrations"}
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


def test_a_missing_view_is_refused_until_it_is_made_again(deployment):
    deployment.store.execute("DROP VIEW rollup_1h")
    with pytest.raises(Refused, match="lacks the view rollup_1h"):
        require_current(deployment.store)
    (printed,) = statements_of(deployment.run("migrate", "--dry-run"))
    assert "CREATE OR REPLACE VIEW rollup_1h" in printed
    migrate(deployment.settings)
    require_current(deployment.store)


def test_a_new_store_records_format_1_without_making_it(new, monkeypatch):
    execute, statements = Store.execute, []

    def noting(store, sql, *parameters, **settings):
        statements.append(sql)
        execute(store, sql, *parameters, **settings)

    monkeypatch.setattr(Store, "execute", noting)
    migrate(Settings(**new))
    assert not [each for each in statements if re.search(r"\b(facts|journal|DROP|RENAME)\b", each)]
    recorded = Store(Settings(**new)).rows("SELECT name, checksum FROM migrations FINAL ORDER BY number")
    assert recorded == [{"name": each.name, "checksum": each.checksum} for each in known()]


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
            place = f"'/clickhouse/tidemark/store/2/{row['name']}', '{{replica}}'"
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

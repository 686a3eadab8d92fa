"""chDB has access control, but nowhere to store a role. So the printed statements are parsed, and their
grants and conditions are given to its one user, through users.xml."""

import re
from xml.sax.saxutils import escape

import pytest

from pipeline.clock import DAY_MS, now_ms
from pipeline.control.events import ChangePlan, DeleteDevice, Org, SaveFlow, SetProfile
from pipeline.control.plans import change_plan, create_org
from pipeline.local.clickhouse import ClickHouseServer
from pipeline.store.retention import apply_plans
from pipeline.store.views import VIEWS
from tests.operations.engine import run_statements
from tests.support.deployment import Deployment, eventually

FLOW = "steps: [save_telemetry]  # hidden"
OTHER, OTHER_DAYS = "hidden-org", 17_771
"""No query of the analyst's names these, so no answer may."""
LISTING = ("head", "raw_records", "recent_records")
"""The tables with lists of keys, of which an analyst may read only some columns."""
# Those that can say anything about a database. Here no grant is needed to read them, unlike on a server.
SYSTEM_TABLES = """
    SELECT DISTINCT concat(database, '.', table) AS name FROM system.columns
    WHERE database IN ('system', 'information_schema')
        AND (table = 'databases' OR match(columns.name, '^(database|table_schema|query|last_error_message)$'))
"""

# Every way that was thought of to make ClickHouse work on a row before its row policy has, and quote it.
FAILING = [
    f"SELECT count() FROM {table} {clause} {condition} SETTINGS {settings}"
    for table, columns in {
        "control_records FINAL": ("org", "name", "body"),
        "raw_records": ("org", "device", "number_keys"),
        "head": ("org", "device", "number_keys", "key_1", "encoded_number_keys"),
        "hour_rollups": ("org", "key"),
        "recent_records": ("keys",),
        "readings": ("org", "key"),
        "latest": ("key",),
    }.items()
    for column in columns
    for clause in ("PREWHERE", "WHERE")
    for condition in (
        f"toInt8(if(match({column}, 'hid{{2}}en'), {column}, '1'))",
        # Its error quotes the number, which is what the test looks for.
        f"notEmpty(repeat('a', match({column}, 'hid{{2}}en') * {10**9}))",
        f"CAST({column} AS Enum('acme', 'own-pump')) > 'acme'",
    )
    for settings in ("max_threads = 1", "short_circuit_function_evaluation = 'disable'")
] + [f"SELECT toInt8(key) FROM {view}" for view in ("readings", "rollup_1h", "latest", "recent", "keys")]


def fill(deployment, org, mark):
    create_org(deployment.control, Org(org, 30_000))
    deployment.control.submit(SaveFlow(org, "unused", FLOW))
    deployment.control.submit(SetProfile(org, f"{mark}-pump", f"{mark}-profile"))
    deployment.control.submit(DeleteDevice(org, f"{mark}-gone"))
    with deployment.producer(org) as producer:
        producer.send(f"{mark}-pump", {f"{mark}-flow": 1.5, f"{mark}-state": f"{mark}-text"})
        producer.send(f"{mark}-pump", {f"{mark}-model": 7}, kind="attributes")
        producer.send(f"{mark}-pump", {"late": 1}, ts=5)


def as_user(statements, database):
    grants = [found[1] for each in statements if (found := re.match(r"(GRANT .*) TO ", each))]
    policies = re.findall(r"POLICY .* ON \S+\.(\w+) FOR SELECT USING (.*) TO ", "\n".join(statements))
    filters = "".join(f"<{table}><filter>{escape(rule)}</filter></{table}>" for table, rule in policies)
    return f"""
        <clickhouse><profiles><default/></profiles><users><default>
            <password/><profile>default</profile><networks><ip>127.0.0.1</ip></networks>
            <grants>{"".join(f"<query>{grant}</query>" for grant in grants)}</grants>
            <databases><{database}>{filters}</{database}></databases>
        </default></users></clickhouse>
    """


@pytest.fixture(scope="module")
def seen(kafka_server, tmp_path_factory):
    """What the analyst of `acme` gets from each table and from some attempts, and what the owner gets."""
    folder = tmp_path_factory.mktemp("analyst")
    with ClickHouseServer(folder) as server, Deployment(kafka_server, server, folder) as deployment:
        worker, database = deployment.start_worker(), deployment.store.database
        fill(deployment, "acme", "own")
        fill(deployment, OTHER, "hidden")
        deployment.send([("hidden-pump", now_ms() - (OTHER_DAYS + 9) * DAY_MS, {"hidden-flow": 1})], OTHER)
        deployment.compact()
        deployment.send([("hidden-pump", now_ms(), {"hidden-flow": 2})], OTHER)
        worker.stop()
        for days in (OTHER_DAYS - 1, OTHER_DAYS):
            change_plan(deployment.control, deployment.store, ChangePlan(OTHER, days), confirm=True)
        apply_plans(deployment.store)
        eventually(lambda: not deployment.rows("SELECT 1 FROM system.mutations WHERE NOT is_done"))
        statements = deployment.run("analyst-role", "--org", "acme").stdout.split(";\n")[:-1]
        for statement in statements:
            deployment.rows("SELECT formatQuery({statement:String})", statement=statement)
        counts = {view: len(deployment.rows(f"SELECT * FROM {view} WHERE org = 'acme'")) for view in VIEWS}
        names = [row["name"] for row in deployment.rows("SHOW TABLES")]
        described = [
            *(f"SELECT * FROM {row['name']}" for row in deployment.rows(SYSTEM_TABLES)),
            *(f"{verb} {name}" for name in names for verb in ("SHOW CREATE", "DESCRIBE", "SHOW INDEX FROM")),
            *(f"EXPLAIN indexes = 1, actions = 1 SELECT * FROM {view}" for view in VIEWS),
            *FAILING,
        ]
        columns = deployment.rows("SELECT table, name FROM system.columns WHERE database = currentDatabase()")
        described += [
            f"SELECT {row['name']} FROM {row['table']}" for row in columns if row["table"] in LISTING
        ]
        queries = {name: f"SELECT * FROM {name}" for name in names} | {each: each for each in described}
        queries |= {
            "probe": "SELECT count() FROM raw_records PREWHERE NOT throwIf(org != 'acme')",
            "index": f"SELECT * FROM mergeTreeIndex({database}, raw_records)",
            "encoded": "SELECT encoded_number_keys FROM raw_records",
            "insert": "INSERT INTO control_records (kind, org) SELECT 'org', 'acme'",
            "delete": "ALTER TABLE raw_records DELETE WHERE 1",
        }
        server.stop()
        (folder / "users.xml").write_text(as_user(statements, database))
        config = f"<users_config>{folder}/users.xml</users_config>"
        _, *answers = run_statements(folder, config, [f"USE {database}", *queries.values()])
        server.start()
        server.wait_ready()
    return dict(zip(queries, answers, strict=True)), counts


def test_every_view_shows_all_of_the_organisation(seen):
    answers, counts = seen
    for view in VIEWS:
        assert isinstance(answers[view], list), answers[view]
        assert [row["org"] for row in answers[view]] == ["acme"] * counts[view] != []
    assert [row["key"] for row in answers["readings"]] == ["own-flow"]
    assert [row["profile"] for row in answers["devices"]] == ["own-profile"]


def test_no_table_definition_or_error_shows_another_organisation_its_plan_or_a_flow(seen):
    answers, _ = seen
    secret = re.compile(
        r"hidden-(org|pump|flow|state|text|model|profile|gone)|# hidden"
        rf"|repeat \(1000000000\)|\b{OTHER_DAYS}\b"
    )
    assert {query: found[0] for query, rows in answers.items() if (found := secret.search(str(rows)))} == {}
    assert "kept_days" in str(answers["SHOW CREATE hour_rollups"])
    assert "kept_days" in str(answers["SELECT * FROM system.tables"])
    assert "UPDATE kept_days" in str(answers["SELECT * FROM system.mutations"])
    assert "own-flow" in answers["SELECT toInt8(key) FROM readings"]
    assert [int(count) for row in answers["probe"] for count in row.values()] == [1]


@pytest.mark.parametrize(
    "attempt", ["credentials", "checkpoints", "receipts", "encoded", "index", "insert", "delete"]
)
def test_the_rest_is_denied(seen, attempt):
    assert "ACCESS_DENIED" in seen[0][attempt]


def test_an_unknown_organisation_gets_no_role(deployment):
    refused = deployment.run("analyst-role", "--org", "acme' OR 1 --")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "there is no organisation" in refused.stderr

"""chDB has access control, but nowhere to store a role. So the printed statements are parsed, and their
grants and conditions are given to its one user, through users.xml."""

import re
from xml.sax.saxutils import escape

import pytest

from pipeline.control.events import CreateOrg, DeleteDevice, Org, SaveFlow, SetProfile
from pipeline.local.clickhouse import ClickHouseServer
from pipeline.store.analysts import VIEWS
from tests.operations.engine import run_statements
from tests.support.deployment import Deployment

FLOW = "steps: [save_telemetry]  # hidden"


def fill(deployment, org, mark):
    deployment.control.submit(CreateOrg(Org(org)))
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
        fill(deployment, "other", "hidden")
        deployment.drain()
        worker.stop()
        statements = deployment.run("analyst-role", "--org", "acme").stdout.split(";\n")[:-1]
        for statement in statements:
            deployment.rows("SELECT formatQuery({statement:String})", statement=statement)
        counts = {view: len(deployment.rows(f"SELECT * FROM {view} WHERE org = 'acme'")) for view in VIEWS}
        queries = {row["name"]: f"SELECT * FROM {row['name']}" for row in deployment.rows("SHOW TABLES")} | {
            "probe": "SELECT count() FROM raw PREWHERE NOT throwIf(org = 'other')",
            "index": f"SELECT * FROM mergeTreeIndex({database}, raw)",
            "insert": "INSERT INTO facts (kind, org) SELECT 'org', 'acme'",
            "delete": "ALTER TABLE raw DELETE WHERE 1",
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


def test_no_table_shows_another_organisation_or_a_flow(seen):
    answers, _ = seen
    readable = {name: rows for name, rows in answers.items() if isinstance(rows, list)}
    assert [name for name, rows in readable.items() if re.search(r"hidden|'other'", str(rows))] == []
    assert [int(count) for row in answers["probe"] for count in row.values()] == [1]


@pytest.mark.parametrize("attempt", ["credentials", "journal", "receipts", "index", "insert", "delete"])
def test_the_rest_is_denied(seen, attempt):
    assert "ACCESS_DENIED" in seen[0][attempt]


def test_an_unknown_organisation_gets_no_role(deployment):
    refused = deployment.run("analyst-role", "--org", "acme' OR 1 --")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "there is no organisation" in refused.stderr

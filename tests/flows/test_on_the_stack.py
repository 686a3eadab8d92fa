"""Flows saved over HTTP, run by a real worker."""

import json
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import httpx
import pytest

from pipeline.control.decisions import MAX_FLOWS
from pipeline.control.events import SaveFlow
from pipeline.flows import DEFAULT_ROOT
from tests.live.streams import T0, Stream, send
from tests.support.api import new_org

EXAMPLES = Path(__file__).parents[2] / "docs" / "flows"
METER = (EXAMPLES / "meter.yaml").read_text()


def marking(mark):
    return f"# A comment.\nsteps:\n  - set: {{mark: {mark}}}\n  - save_telemetry\n"


class Tenant(httpx.Client):
    """The admin, at work in a new organisation."""

    def __init__(self, stack, org):
        self.stack, self.org = stack, org
        super().__init__(
            base_url=f"{stack.server.url}/api/v1/orgs/{self.org}",
            headers={"Authorization": f"Bearer {stack.variables['api_key']}"},
            trust_env=False,
            timeout=60,
        )

    def save(self, source, name="root"):
        return self.put(f"/flows/{name}", content=source).raise_for_status().json()

    def store(self, *readings, device="d", **options):
        send(self.stack, device, *readings, org=self.org, **options)

    def stored(self, key, device="d"):
        sql = """
            SELECT value FROM readings
            WHERE org = {o:String} AND device = {d:String} AND key = {k:String} ORDER BY ts
        """
        return [row["value"] for row in self.stack.rows(sql, o=self.org, d=device, k=key)]

    def rows(self, view, columns="*"):
        return self.stack.rows(f"SELECT {columns} FROM {view} WHERE org = {{o:String}}", o=self.org)

    def trial(self, **body):
        return self.post("/flows/root/test", json=body)

    def command(self, *arguments, **options):
        return self.stack.run("flow", *arguments, "--org", self.org, **options)


@pytest.fixture
def tenant(stack, api):
    with Tenant(stack, new_org(api)) as client:
        yield client


def test_a_change_takes_effect_at_once_and_a_refused_one_changes_nothing(tenant):
    tenant.store((0, {"a": 1}))
    tenant.save(marking(1))
    tenant.store((1, {"a": 2}))
    refused = tenant.put("/flows/root", content="steps:\n  - save_telemtry\n")
    assert refused.status_code == 400
    assert refused.json()["error"]["message"] == (
        "line 2, steps[0]: unknown block 'save_telemtry': did you mean save_telemetry?"
    )
    tenant.store((2, {"a": 3}))
    tenant.delete("/flows/root").raise_for_status()
    tenant.store((3, {"a": 4}))
    assert (tenant.stored("a"), tenant.stored("mark")) == ([1, 2, 3, 4], [1, 1])


def test_a_backlog_runs_the_version_of_each_arrival_unless_the_flows_in_force_are_applied(stack, api, tenant):
    def wait_in_kafka(owner, mark):
        with stack.producer(owner.org) as producer:
            producer.send("d", {"a": 1}, T0 + mark)

    with Tenant(stack, new_org(api)) as hurried:
        stack.worker.stop()
        try:
            for mark in (1, 2, 3):
                for owner in (tenant, hurried):
                    owner.save(marking(mark))
                    wait_in_kafka(owner, mark)
            tenant.save(marking(4))
            hurried.save(marking(4))
            assert "run the flows now in force" in hurried.command("apply-to-backlog").stdout
            hurried.save(marking(5))
            wait_in_kafka(hurried, 5)
            hurried.save(marking(6))
        finally:
            stack.worker = stack.start_worker()
        stack.drain()
        assert (tenant.stored("mark"), hurried.stored("mark")) == ([1, 2, 3], [4, 4, 4, 5])


def test_a_saved_flow_that_cannot_be_read_makes_dead_letters_that_can_be_replayed(stack, tenant):
    stack.control.submit(SaveFlow(tenant.org, "root", "steps: [retired_block]"))
    tenant.store((0, {"a": 1}))
    (letter,) = tenant.rows("dead_letters", "reason, detail")
    (listed,) = tenant.get("/flows").json()["flows"]
    assert letter["reason"] == "flow_error"
    assert "unknown block 'retired_block'" in listed["error"]
    assert listed["error"] in letter["detail"]
    assert "root needs mending" in tenant.command("list").stderr

    tenant.save(marking(1))
    assert tenant.get("/flows").json()["flows"][0]["error"] is None
    assert stack.run("dead-letters", "replay", "--org", tenant.org).returncode == 0
    stack.drain()
    assert (tenant.stored("a"), tenant.stored("mark")) == ([1], [1])


def test_a_profiles_flow_runs_instead_of_root_until_it_is_deleted(tenant):
    tenant.save(marking(1))
    tenant.save(marking(2), "meters")
    tenant.put("/devices/d", json={"profile": "meters"}).raise_for_status()
    tenant.store((0, {"a": 1}))
    tenant.store((0, {"a": 1}), device="plain")
    tenant.delete("/flows/meters").raise_for_status()
    tenant.store((1, {"a": 1}))
    assert (tenant.stored("mark"), tenant.stored("mark", "plain")) == ([2, 1], [1])


def test_without_a_save_nothing_is_stored_or_shown_yet_the_device_is_online_and_counted(stack, tenant):
    saved = tenant.save("steps: [drop: [debug]]")
    assert not saved["can_store"]
    assert "nothing" in saved["warning"]
    stream = Stream(stack.server.url, stack.variables["api_key"], org=tenant.org)
    tenant.store((0, {"a": 1}), (1, {"a": 2}))
    assert [tenant.rows(view) for view in ("messages", "latest", "recent", "rollup_1m", "keys")] == [[]] * 5
    assert tenant.rows("devices", "device, online") == [{"device": "d", "online": True}]
    assert tenant.rows("usage", "sum(messages) AS m, sum(data_points) AS p") == [{"m": 2, "p": 0}]

    assert tenant.save(DEFAULT_ROOT)["warning"] is None
    tenant.store((2, {"b": 3}))
    stream.wait_for("b", 3)
    stream.close()
    assert len(stream.events) == 1


def test_metadata_is_readable_and_appears_in_no_table(stack, tenant):
    tenant.save("steps: [set: {size: length(metadata.topic)}, save_telemetry]")
    tenant.store((0, {"text": "needle-in-payload"}), metadata={"topic": "needle-in-metadata"})
    assert tenant.stored("size") == [len("needle-in-metadata")]
    tables = stack.rows(
        "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%Tree'"
    )
    everything = str(
        [stack.rows(f"SELECT formatRow('TSV', *) AS row FROM {each['name']}") for each in tables]
    )
    assert "needle-in-payload" in everything
    assert "needle-in-metadata" not in everything


def test_a_resend_through_the_meter_flow_is_a_duplicate(tenant):
    tenant.save(METER)
    tenant.store((0, {"energy_kwh": 10}), (10, {"energy_kwh": 12.5}))
    tenant.store((10, {"energy_kwh": 12.5}), (5, {"energy_kwh": 11}), (20, {"energy_kwh": 13}))
    assert tenant.stored("energy_kwh") == [10, 11, 12.5, 13]
    assert tenant.stored("consumption_kwh") == [2.5, 0.5]


def test_a_test_run_sees_the_stored_latest_values_and_changes_nothing(stack, tenant):
    tenant.store((0, {"energy_kwh": 10}))
    views = ("messages", "latest", "keys", "usage", "devices", "dead_letters", "control_records FINAL")
    before = [sorted(tenant.rows(view), key=repr) for view in views]
    readings = (0, 10), (10, 12.5), (10, 12.5), (20, "broken")
    payload = [{"ts": T0 + after_ms, "values": {"energy_kwh": total}} for after_ms, total in readings]
    resent, fresh, repeated, broken = tenant.trial(flow=METER, device="d", payload=payload).json()["records"]

    assert [(step["block"], step["outcome"]) for step in fresh["steps"]] == [
        ("if", "else"),
        ("latest", "passed"),
        ("if", "then"),
        ("if", "else"),
        ("set", "passed"),
        ("save_telemetry", "saved"),
    ]
    assert fresh["steps"][1]["latest"] == {"total": {"ts": T0, "value": 10}}
    assert fresh["values"] == {"energy_kwh": 12.5, "consumption_kwh": 2.5}
    assert [each["dropped"] for each in (resent, fresh, repeated)] == ["duplicate", None, "duplicate"]
    assert broken["saved_as"] is None
    assert "line 17" in broken["error"]
    stack.drain()
    assert [sorted(tenant.rows(view), key=repr) for view in views] == before


def test_a_test_run_takes_the_saved_flow_a_kind_and_metadata(tenant):
    assert tenant.trial(kind="attributes", payload={"ts": 1}).json()["records"][0]["saved_as"] == "attributes"
    flow = {"steps": [{"set": {"where": "msg.device || metadata.topic"}}, "save_telemetry"]}
    given = {"device": "hall/3", "metadata": {"topic": "/up"}, "payload": {"a": 1}}
    as_given = tenant.trial(flow=flow, **given).json()["records"][0]
    tenant.save(json.dumps(flow))
    assert as_given["values"] == tenant.trial(**given).json()["records"][0]["values"]
    assert as_given["values"] == {"a": 1, "where": "hall/3/up"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "payload"),
        ({"payload": {"a": 1}, "flow": "steps: [flaten]"}, "did you mean flatten"),
        ({"payload": {"a": 1}, "kind": "rpc"}, "kind"),
        ({"payload": {"ts": 1_790_000_000, "values": {"a": 1}}}, "seconds"),
        ({"payload": [{"ts": T0, "values": {"a": 1}}] * 51}, "50 records"),
        ({"payload": {"a": "x" * 40_000}}, "32 KiB"),
        (
            {
                "payload": [{"ts": T0 + at, "values": {"a": 1}} for at in range(50)],
                "flow": {"steps": [{"set": {"note": f"'{'x' * 8000}'"}}, *[{"drop": ["b"]}] * 99]},
            },
            "over 4 MiB",
        ),
    ],
)
def test_a_bad_test_run_names_its_cause(tenant, body, cause):
    answer = tenant.trial(**body)
    assert answer.is_client_error
    assert cause in answer.json()["error"]["message"]


def test_one_organisations_test_runs_keep_no_other_waiting(stack, api, tenant):
    def slow_run(number):  # Each of these patterns takes long to check.
        entries = {f"r{at}": f"regexp_like(s, '\\w{{99}}{number}-{at}')" for at in range(6)}
        return tenant.trial(flow={"steps": [{"set": entries}]}, payload={"a": 1})

    with Tenant(stack, new_org(api)) as other, ThreadPoolExecutor(16) as pool:
        runs = [pool.submit(slow_run, number) for number in range(16)]
        next(as_completed(runs))
        assert other.save(marking(1))["version"] == 1
        assert other.trial(payload={"a": 1}).is_success
        assert not all(run.done() for run in runs)
    assert all(run.result().is_success for run in runs)


def test_versions_are_listed_read_and_restored(tenant):
    assert tenant.get("/flows/root").text == DEFAULT_ROOT
    assert tenant.get("/flows/pumps").status_code == 404
    assert [tenant.save(marking(mark), "pumps")["version"] for mark in (1, 2, 2)] == [1, 2, 2]
    assert [(each["name"], each["version"]) for each in tenant.get("/flows").json()["flows"]] == [
        ("root", 0),
        ("pumps", 2),
    ]
    tenant.delete("/flows/pumps").raise_for_status()
    assert tenant.get("/flows/pumps").status_code == tenant.delete("/flows/pumps").status_code == 404
    versions = tenant.get("/flows/pumps/versions").json()["versions"]
    assert [(each["version"], each["deleted"]) for each in versions] == [(1, False), (2, False), (3, True)]
    assert tenant.get("/flows/pumps/versions/2").text == marking(2)
    assert [tenant.post(f"/flows/pumps/versions/{at}/restore").status_code for at in (3, 9, 1)] == [
        404,
        404,
        200,
    ]
    assert tenant.get("/flows/pumps").text == marking(1)
    as_json = tenant.get("/flows/pumps", headers={"Accept": "application/json"}).json()
    assert as_json == {"steps": [{"set": {"mark": "1"}}, "save_telemetry"]}
    assert tenant.put("/flows/pumps", json=as_json).json()["version"] == 5


def test_versions_come_in_pages(tenant):
    for mark in (1, 2, 3):
        tenant.save(marking(mark))
    tenant.delete("/flows/root").raise_for_status()
    pages = [tenant.get("/flows/root/versions", params={"limit": 2}).json()]
    while cursor := pages[-1]["next"]:
        pages.append(tenant.get("/flows/root/versions", params={"limit": 2, "cursor": cursor}).json())
    assert [[each["version"] for each in page["versions"]] for page in pages] == [[0, 1], [2, 3], [4]]
    assert tenant.get("/flows/root/versions/4").text == DEFAULT_ROOT
    assert tenant.get("/flows").json()["flows"][0]["version"] == 4


@pytest.mark.parametrize(
    ("accept", "media_type"),
    [
        ("*/*", "yaml"),
        ("application/json;q=0, */*", "yaml"),
        ("application/yaml, application/json;q=0.5", "yaml"),
        ("application/json, text/plain, */*", "json"),
        ("nonsense", "yaml"),
    ],
)
def test_a_flow_is_shown_in_the_form_that_the_client_prefers(api, accept, media_type):
    answer = api.get("/orgs/default/flows/root", headers={"Accept": accept})
    assert answer.headers["content-type"] == f"application/{media_type}"


def test_an_organisation_has_a_limit_of_flows(stack, tenant):
    for number in range(MAX_FLOWS):
        stack.control.submit(SaveFlow(tenant.org, f"p{number}", DEFAULT_ROOT))
    assert tenant.put("/flows/more", content=DEFAULT_ROOT).status_code == 409
    tenant.save(marking(1), "p0")
    tenant.save(marking(1), "root")
    tenant.delete("/flows/p1").raise_for_status()
    tenant.save(marking(1), "more")


def test_only_a_managing_key_changes_flows(tenant):
    def statuses(scope):
        key = tenant.post("/api-keys", json={"scope": scope}).json()["key"]
        headers = {"Authorization": f"Bearer {key}"}
        return [
            tenant.get("/flows/root", headers=headers).is_success,
            tenant.post("/flows/root/test", json={"payload": {"a": 1}}, headers=headers).is_success,
            tenant.put("/flows/root", content=marking(1), headers=headers).is_success,
            tenant.post("/flows/root/versions/0/restore", headers=headers).is_success,
            tenant.delete("/flows/root", headers=headers).is_success,
            tenant.post("/backlog/apply-flows", headers=headers).is_success,
        ]

    assert [statuses(scope) for scope in ("write", "read", "manage")] == [
        [0] * 6,
        [1, 1, 0, 0, 0, 0],
        [1] * 6,
    ]


def test_the_flow_command(tenant):
    assert "version 1" in tenant.command("apply", EXAMPLES / "meter.yaml", "--name", "meters").stdout
    assert "nothing" in tenant.command("apply", "-", "--name", "meters", stdin="steps: [flatten]").stderr
    assert "version 3" in tenant.command("restore", "meters", 1).stdout
    assert tenant.command("show", "meters").stdout == METER
    assert len(json.loads(tenant.command("versions", "meters", "--json").stdout)["versions"]) == 3

    shown = tenant.command("test", '{"ENERGY": {"Power": 41.7}}', "--file", EXAMPLES / "flatten.yaml").stdout
    assert "flatten" in shown
    assert 'Would be saved as telemetry: {"ENERGY.Power": 41.7}' in shown
    refused = tenant.command("apply", "-", stdin="steps: [flaten]")
    assert (refused.returncode, "did you mean flatten" in refused.stderr) == (2, True)

    assert "meters" in tenant.command("list").stdout
    assert tenant.command("delete", "meters").returncode == 0
    assert [each["name"] for each in tenant.get("/flows").json()["flows"]] == ["root"]

"""The commands that go through the API, and the curl lines that the docs open with."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from pipeline.clock import HOUR_MS, now_ms
from pipeline.local.ports import free_port
from tests.support.api import device_path, ok
from tests.support.system import need

ROOT = Path(__file__).parents[2]
T0 = (now_ms() // HOUR_MS - 3) * HOUR_MS


@pytest.fixture(scope="module")
def run(stack, api):
    readings = [{"ts": T0 + at, "values": {"flow (l,min)": at / 10, "note": "a\x1b[2J"}} for at in (1, 2, 3)]
    ok(api.post(f"{device_path('default', 'hall/3')}/telemetry?wait=true", json=readings))

    def succeeding(*arguments, **settings):
        result = stack.run(*arguments, **settings)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return succeeding


def cells(table):
    return [re.split(r"  +", line.strip()) for line in table.splitlines()]


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_first_two_curl_lines_store_a_reading_and_read_it_back(stack, api, page):
    need("curl")
    store, read = re.findall(r"^curl .*", (ROOT / page).read_text().replace("\\\n", ""), re.MULTILINE)[:2]
    sent, before = json.loads(re.search(r"'(\{.*\})'", store)[1]), now_ms()
    environment = stack.environment() | {"no_proxy": "127.0.0.1"}
    for line in (store, read):
        answer = subprocess.run(line, shell=True, env=environment, capture_output=True, check=True).stdout
    latest = json.loads(answer)
    assert {key: each["value"] for key, each in latest.items() if each["ts"] >= before} == sent


def test_latest(run):
    assert [(key, value) for key, _, value in cells(run("latest", "hall/3"))] == [
        ("key", "value"),
        ("flow (l,min)", "0.3"),
        ("note", "a\\x1b[2J"),
    ]
    assert run("latest", "--key", "note", "--json")["hall/3"] == {"note": {"ts": T0 + 3, "value": "a\x1b[2J"}}


def test_history(run):
    answer = run("history", "hall/3", "--from", "-24h", "--limit", 2, "--json")
    assert (answer["resolution"], [row["ts"] for row in answer["rows"]]) == ("raw", [T0 + 1, T0 + 2])
    assert answer["next"]
    raw = cells(run("history", "hall/3", "--key", "flow (l,min)"))
    assert [line[1:] for line in raw] == [["flow (l,min)"], ["0.1"], ["0.2"], ["0.3"]]
    assert [line[1:] for line in cells(run("history", "hall/3", "--from", "-6h", "--interval", "15m"))] == [
        ["key", "count", "min", "avg", "max", "last", "sum"],
        ["flow (l,min)", "3", "0.1", "0.2", "0.3", "0.3", "0.6"],
    ]


def test_an_organisation_from_its_creation_to_its_usage(run, stack, api):
    assert cells(run("org", "create", "acme", "--retention-days", 30))[1] == [
        "acme",
        "30",
        "100,000",
        "none",
        "90",
    ]
    assert run("org", "update", "acme", "--retention-days", "none", "--json")["retention_days"] is None
    key = run("org", "create-key", "manage", "--org", "acme").strip()
    token = run("device", "token", "..", "--org", "acme", api_key=key).strip()
    ok(api.post(f"/{token}/telemetry?wait=true", json={"a": 1, "b": 2}))
    assert run("device", "set-profile", "..", "meter", "--org", "acme", "--json")["profile"] == "meter"
    assert cells(run("device", "list", "--org", "acme"))[1][:3] == ["..", "meter", "online"]
    assert cells(run("usage", "--org", "acme", "--from", "-2d"))[-1] == ["total", "1", "2"]
    run("org", "revoke-key", cells(run("org", "keys", "--org", "acme"))[1][0], "--org", "acme")
    assert "revoked" in stack.run("org", "list", api_key=key).stderr


def test_status(run, stack):
    stack.compact()
    lines = cells(run("status"))
    assert lines[:3] == [["Kafka", "ready"], ["ClickHouse", "ready"], ["Lag", "0 message(s)"]]
    assert [stack.worker.url, "0,1,2,3", "0", "ready"] in lines
    assert [line[0] for line in lines[-4:] if line[1] != "0"] == [
        "raw",
        "hour",
        "day",
    ]  # Minutes are seldom stored.


@pytest.mark.parametrize(
    ("arguments", "settings", "status", "cause"),
    [
        (["latest", "nobody"], {}, 2, "no device 'nobody'"),
        (["history", "hall/3", "--from", "-6 hours"], {}, 2, "not a time"),
        (["usage"], {"url": f"http://127.0.0.1:{free_port()}"}, 1, "is unavailable"),
        (["serve", "--port", 0], {"api_key": "changeme"}, 2, "TIDEMARK_API_KEY must be"),
    ],
)
def test_a_failure_is_one_line(run, stack, arguments, settings, status, cause):
    result = stack.run(*arguments, **settings)
    assert (result.returncode, result.stderr.count("\n"), cause in result.stderr) == (status, 1, True), (
        result.stderr
    )

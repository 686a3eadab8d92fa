"""The alerts and the dashboard, in a real Prometheus that scrapes a worker and the API."""

import json
import math
import re
import subprocess
from contextlib import suppress

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from pipeline.control.events import CreateOrg, Org
from pipeline.local.ports import free_port
from tests.operations.reference import ROOT, declared_metrics
from tests.support.deployment import eventually
from tests.support.system import need

FOLDER = ROOT / "infra/prometheus"
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "infra/grafana/dashboards/tidemark.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", [])]
DECLARED = {name for declared in declared_metrics().values() for name, *_ in declared}
HTTP = httpx.Client(trust_env=False, timeout=60)


def promtool(*arguments, stdin=None):
    done = subprocess.run([need("promtool"), *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def metrics_in(queries):
    return {
        re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"tidemark_\w+", " ".join(queries))
    }


def send(stack):
    HTTP.post(
        f"{stack.api.url}/api/v1/orgs/private-org/devices/private-pump/telemetry?wait=true",
        json={"private-key": 1},
        headers={"Authorization": f"Bearer {stack.variables['api_key']}"},
    ).raise_for_status()


@pytest.fixture(scope="module")
def busy(stack):
    stack.api = stack.start_api()
    stack.control.submit(CreateOrg(Org("private-org")))
    send(stack)
    eventually(lambda: "tidemark_lag_messages{" in HTTP.get(f"{stack.worker.url}/metrics").text)
    return stack


@pytest.fixture(scope="module")
def prometheus(busy, tmp_path_factory):
    """With the shipped configuration, but for where the targets are and how often they are scraped."""
    program, folder, address = need("prometheus"), tmp_path_factory.mktemp("tsdb"), f"127.0.0.1:{free_port()}"
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    config["global"] = dict.fromkeys(config["global"], "1s")
    config["rule_files"] = [str(FOLDER / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        (name,) = job.pop("dns_sd_configs")[0]["names"]
        job["static_configs"] = [{"targets": [getattr(busy, name).url.removeprefix("http://")]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = {
        "config.file": folder / "prometheus.yml",
        "storage.tsdb.path": folder,
        "web.listen-address": address,
    }

    def ask(path, **parameters):
        answer = HTTP.get(f"http://{address}/api/v1/{path}", params=parameters)
        return answer.raise_for_status().json()["data"]

    def scraped():
        with suppress(httpx.HTTPError):
            return len(ask("query", query="sum_over_time(up[1m]) > 1")["result"]) == 2

    with subprocess.Popen([program, *(f"--{name}={value}" for name, value in options.items())]) as process:
        try:
            eventually(scraped)
            yield ask
        finally:
            process.kill()


def test_the_configuration_is_valid():
    promtool("check", "config", FOLDER / "prometheus.yml")


def test_every_alert_has_a_passing_case_and_an_action():
    promtool("test", "rules", FOLDER / "alerts_test.yml")
    cases = yaml.safe_load((FOLDER / "alerts_test.yml").read_text())["tests"]
    checks = {
        (check["alertname"], bool(check["exp_alerts"])) for case in cases for check in case["alert_rule_test"]
    }
    assert checks == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}
    assert all(rule["annotations"]["action"] for rule in RULES)


def test_alerts_and_dashboard_name_only_declared_metrics():
    assert metrics_in(QUERIES + [rule["expr"] for rule in RULES]) <= DECLARED


def test_every_declared_metric_is_served_by_the_conventions(busy):
    served = set()
    for service in (busy.worker, busy.api):
        text = HTTP.get(f"{service.url}/metrics").text
        promtool("check", "metrics", stdin=text)
        assert "private" not in text
        served |= metrics_in(
            sample.name for family in text_string_to_metric_families(text) for sample in family.samples
        )
    assert served == DECLARED


def test_every_dashboard_query_gives_numbers(busy, prometheus):
    def without_numbers():
        answers = {
            query: prometheus("query", query=query.replace("$__rate_interval", "1m"))["result"]
            for query in QUERIES
        }
        return [
            query
            for query, found in answers.items()
            if not any(math.isfinite(float(series["value"][1])) for series in found)
        ]

    with suppress(AssertionError):  # Rates need traffic between two scrapes.
        eventually(lambda: send(busy) or not without_numbers(), 30)
    assert without_numbers() == []


def test_no_alert_is_raised_by_a_healthy_stack(prometheus):
    def states():
        (group,) = prometheus("rules")["groups"]
        return {rule["name"]: (rule["health"], rule["state"]) for rule in group["rules"]}

    healthy = {rule["alert"]: ("ok", "inactive") for rule in RULES}
    with suppress(AssertionError):  # Before the first scrape, there seems to be no worker.
        eventually(lambda: states() == healthy, 15)
    assert states() == healthy

import json
import re
import subprocess
import sys
import time
from types import SimpleNamespace

import httpx
import pytest

from pipeline.local.clickhouse import ClickHouseServer
from pipeline.worker.app import Worker
from tests.support.deployment import Deployment, eventually

HTTP = httpx.Client(trust_env=False, timeout=60)
PAYLOAD = "private-reading"


def probes(service):
    return [HTTP.get(f"{service.url}/{path}").status_code for path in ("healthz", "readyz")]


@pytest.fixture(scope="module")
def outage(kafka_server, tmp_path_factory):
    """Good and bad traffic, then ClickHouse is killed and restarted. Only the worker logs JSON."""
    folder = tmp_path_factory.mktemp("outage")
    with ClickHouseServer(folder) as server, Deployment(kafka_server, server, folder) as deployment:
        worker, api = deployment.start_worker(log_format="json", wait=False), deployment.start_api()
        key = deployment.variables["api_key"]
        admin = {"Authorization": f"Bearer {key}"}
        token = HTTP.post(f"{api.url}/api/v1/orgs/default/devices/pump/token", headers=admin).json()["token"]
        gateway = f"{api.url}/api/v1/{token}/telemetry"
        HTTP.post(gateway, json={"note": PAYLOAD}).raise_for_status()
        assert HTTP.post(gateway, content=f"{{{PAYLOAD}").status_code == 400
        with deployment.producer() as producer:
            producer.send("pump", {"note": PAYLOAD}, ts=5)
        deployment.drain()
        seen = SimpleNamespace(secrets=[server.password, key, token], worker=worker, api=api)
        eventually(worker.ready)
        seen.before = probes(worker), probes(api)

        server.kill()
        with deployment.producer() as producer:
            producer.send("pump", {"note": PAYLOAD})
        HTTP.get(f"{api.url}/api/v1/orgs/default/devices/pump/latest", headers=admin)
        eventually(lambda: worker.metric("tidemark_retries_total") > 1)
        eventually(lambda: worker.metric("tidemark_lag_messages") == 1)
        eventually(lambda: worker.metric("tidemark_lag_seconds") > 0)
        seen.during, seen.reason = (probes(worker), probes(api)), HTTP.get(f"{worker.url}/readyz").text

        server.restart()
        deployment.drain()
        eventually(lambda: worker.ready() and api.ready())
        seen.after = probes(worker), probes(api)
        seen.statuses = [worker.stop(), api.stop()]
    return seen


def test_without_clickhouse_a_worker_is_not_ready_and_the_api_is(outage):
    assert outage.before == outage.after == ([200, 200], [200, 200])
    assert outage.during == ([200, 503], [200, 200])
    assert outage.reason.startswith("ClickHouse at 127.0.0.1")
    assert outage.statuses == [0, 0]


@pytest.mark.parametrize(("seconds_ago", "alive"), [(290, True), (310, False)])
def test_liveness_follows_the_processing_loop(seconds_ago, alive):
    loop = SimpleNamespace(turned_at=time.monotonic() - seconds_ago, current=object())
    assert Worker.alive.fget(SimpleNamespace(fetcher=loop)) is alive


def test_each_line_is_one_event(outage):
    events = list(map(json.loads, outage.worker.log.splitlines()))
    assert {tuple(event)[:4] for event in events} == {("time", "level", "logger", "message")}
    assert any(event["level"] == "warning" and "ClickHouse" in event["message"] for event in events)
    lines = outage.api.log.splitlines()
    assert [line for line in lines if re.match(r"\d{4}-\S+Z [A-Z]+ [\w.]+: ", line)] == lines != []


def test_logs_hold_no_secret_and_no_payload(outage):
    logs = outage.worker.log + outage.api.log + outage.reason
    assert [text for text in (*outage.secrets, PAYLOAD) if text in logs] == []


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_traceback_or_a_warning_stays_on_one_line(log_format):
    program = """
import logging, threading, warnings
from pipeline.logs import start_logging
from pipeline.settings import Settings
start_logging(Settings(log_format=%r))
logging.error("a\\nb\\rc\\u2028d\\x1b[2J", exc_info=ValueError("e\\nf"))
warnings.warn("g")
threading.Thread(target=lambda: 1 / 0).start()
"""
    done = subprocess.run([sys.executable, "-c", program % log_format], capture_output=True, text=True)
    lines = done.stderr.splitlines()
    assert len(lines) == 3, lines
    assert all(line.isprintable() for line in lines)
    assert "ZeroDivisionError" in lines[2]

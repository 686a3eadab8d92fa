"""What callers are told when an engine or the workers are away."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.broker.topics import CONTROL, MESSAGES
from pipeline.control.events import DeleteDevice
from pipeline.local.kafka import KafkaServer
from pipeline.local.ports import HOST, free_port
from tests.faults.proxy import Proxy
from tests.support.api import client_of, device_path, new_org, ok
from tests.support.deployment import Deployment, eventually

PATH = device_path("default", "d")
TRUST_SECONDS = 2
"""How soon docs/api.md says that a revocation holds everywhere."""


def test_nothing_is_acknowledged_that_kafka_or_a_worker_has_not_taken(deployment):
    """One test, so that the waits for their time limits overlap."""
    server = deployment.start_api(wait_seconds=2)
    lost = deployment.start_api(clickhouse=f"http://127.0.0.1:{free_port()}/none", wait=False)
    key = deployment.variables["api_key"]
    with client_of(server, key) as api, client_of(lost, key) as blind, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.post, f"{PATH}/telemetry?wait=true", json={"a": 1})
        eventually(lambda: ok(api.get("/status"))["lag"] == 1)
        assert ok(api.get("/status"))["workers"] == []

        deployment.admin.delete_topics([deployment.topic()])[deployment.topic()].result()
        eventually(lambda: ok(api.get("/status"))["kafka"] != "ready")
        refused = api.post(f"{PATH}/telemetry", json={"a": 2})
        assert (ok(refused, 503)["error"]["code"], refused.headers["Retry-After"]) == ("unavailable", "2")
        deployment.topics.create_missing(deployment.settings.partitions)
        eventually(lambda: api.post(f"{PATH}/telemetry", json={"a": 3}).status_code == 202)

        eventually(lambda: "serving" in lost.log)
        ok(blind.get(f"{PATH}/latest"), 503)
        assert "ClickHouse" in ok(blind.get(f"{lost.url}/readyz"), 503)["error"]["message"]
        assert blind.get(f"{lost.url}/healthz").status_code == 200
        status = ok(blind.get("/status"))
        assert (status["kafka"], "unavailable" in status["clickhouse"]) == ("ready", True)

        assert ok(waiting.result(), 504)["error"]["code"] == "not_committed"


def readiness(service):
    queries = "", "?need=either", "?need=both"
    with client_of(service) as client, ThreadPoolExecutor() as pool:
        statuses = pool.map(lambda query: client.get(f"{service.url}/readyz{query}").status_code, queries)
        return dict(zip(queries, statuses, strict=True))


class Link:
    """One process's way to ClickHouse, which a test can cut."""

    def __init__(self, proxy, silent, url):
        self._proxy, self._silent, self._port = proxy, silent, proxy.upstream_port
        self.url = url.replace(f":{self._port}/", f":{proxy.server_port}/")

    def refuse(self):
        self._proxy.upstream_port = free_port()

    def hang(self):
        self._proxy.upstream_port = self._silent.getsockname()[1]

    def mend(self):
        self._proxy.upstream_port = self._port
        self._silent.close()


@pytest.fixture
def link(deployment, clickhouse_server):
    with Proxy(clickhouse_server.port) as proxy, socket.create_server((HOST, 0)) as silent:
        yield Link(proxy, silent, deployment.variables["clickhouse"])


@pytest.mark.parametrize("cut", [Link.refuse, Link.hang])
def test_known_secrets_send_without_clickhouse_until_they_are_revoked(deployment, link, cut):
    server, cut_off = deployment.start_api(), deployment.start_api(clickhouse=link.url, clickhouse_timeout=3)
    with client_of(server, deployment.variables["api_key"]) as api:
        keys = {
            name: ok(api.post("/orgs/default/api-keys", json={"scope": "write"}))
            for name in ("kept key", "revoked key", "unseen key", "key revoked before")
        }
        tokens = {
            name: ok(api.post(f"{device_path('default', name)}/token"))["token"]
            for name in ("kept token", "replaced token", "deleted device")
        }
        accepted = []

        def send(name):
            with client_of(cut_off, keys[name]["key"] if name in keys else None) as client:
                path = PATH if name in keys else f"/{tokens[name]}"
                answer = client.post(f"{path}/telemetry", json={"a": 1})
            accepted.extend([name] if answer.is_success else [])
            return answer

        def senders():
            with ThreadPoolExecutor(len(names := [*keys, *tokens])) as pool:
                answers = dict(zip(names, pool.map(send, names), strict=True))
            assert {answer.status_code for answer in answers.values()} <= {200, 202, 401, 503}
            return {name for name, answer in answers.items() if answer.is_success}

        known = {"kept key", "revoked key", *tokens}
        for name in (*known, "key revoked before"):
            ok(send(name))
        ok(api.delete(f"/orgs/default/api-keys/{keys['key revoked before']['id']}"))
        time.sleep(TRUST_SECONDS)
        ok(send("key revoked before"), 401)  # Which does not make it forget the others.

        cut(link)
        time.sleep(TRUST_SECONDS)
        new_org(api)  # An event whose facts it cannot save, so that its control log stops here.
        assert senders() == known
        assert send("unseen key").headers["Retry-After"] == "2"
        assert readiness(cut_off) == {"": 200, "?need=either": 200, "?need=both": 503}

        ok(api.delete(f"/orgs/default/api-keys/{keys['revoked key']['id']}"))
        ok(api.post(f"{device_path('default', 'replaced token')}/token"))
        deployment.control.submit(DeleteDevice("default", "deleted device"))
        time.sleep(TRUST_SECONDS)
        assert senders() == {"kept key", "kept token"}

        link.mend()
        eventually(lambda: readiness(cut_off)["?need=both"] == 200)
        assert senders() == {"kept key", "kept token", "unseen key"}
        for name in ("revoked key", "replaced token", "deleted device"):
            ok(send(name), 401)
    assert sum(deployment.topics.end_offsets(MESSAGES, range(4)).values()) == len(accepted)


def test_no_secret_is_trusted_without_clickhouse_once_the_control_topic_is_new(deployment, link):
    """The old one may have held a revocation."""
    with client_of(deployment.start_api(clickhouse=link.url), deployment.variables["api_key"]) as api:
        path = f"/{ok(api.post(f'{PATH}/token'))['token']}/telemetry"
        ok(api.post(path, json={"a": 1}))
        link.refuse()
        time.sleep(TRUST_SECONDS)
        ok(api.post(path, json={"a": 2}))

        control = deployment.topic(CONTROL)
        deployment.admin.delete_topics([control])[control].result()
        eventually(lambda: control not in deployment.admin.list_topics(timeout=10).topics)
        deployment.topics.create_missing(deployment.settings.partitions)
        time.sleep(TRUST_SECONDS)
        ok(api.post(path, json={"a": 3}), 503)


@pytest.mark.faults
def test_a_stopped_broker_is_a_503_that_says_when_to_retry(clickhouse_server, tmp_path):
    with KafkaServer(tmp_path / "kafka") as kafka, Deployment(kafka, clickhouse_server, tmp_path) as own:
        server = own.start_api()
        with client_of(server, own.variables["api_key"]) as api:
            key = ok(api.post("/orgs/default/api-keys", json={"scope": "manage"}))
        with client_of(server, key["key"]) as api, ThreadPoolExecutor(2) as pool:
            ok(api.post(f"{PATH}/telemetry", json={"a": 1}), 202)
            kafka.stop()
            try:
                probing = pool.submit(readiness, server)
                revoking = pool.submit(api.delete, f"/orgs/default/api-keys/{key['id']}")
                for refused in (api.post(f"{PATH}/telemetry", json={"a": 2}), revoking.result()):
                    assert ok(refused, 503)["error"]["code"] == "unavailable"
                    assert refused.headers["Retry-After"] == "2"
                assert ok(api.get("/me"))["scope"] == "manage"
                assert probing.result() == {"": 503, "?need=either": 200, "?need=both": 503}
            finally:
                kafka.restart()
            eventually(lambda: api.post(f"{PATH}/telemetry", json={"a": 3}).status_code == 202)

"""What callers are told when an engine or the workers are away."""

from concurrent.futures import ThreadPoolExecutor

from pipeline.local.ports import free_port
from tests.support.api import client_of, device_path, ok
from tests.support.deployment import eventually

PATH = device_path("default", "d")


def test_nothing_is_acknowledged_that_kafka_or_a_worker_has_not_taken(deployment):
    """One test, so that the waits for their time limits overlap."""
    server = deployment.start_api()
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

"""The HTTP API: the gateway's rate, and how long reads take on a full store under ingest."""

import asyncio
import json
import random
import re
import time
from collections.abc import Iterator
from itertools import cycle
from urllib.parse import urlsplit

import numpy as np
import uvloop

from benchmarks.harness import Figures, cpu_seconds, settle
from pipeline.clock import DAY_MS, now_ms
from pipeline.ingest.fleet import Fleet
from pipeline.ingest.simulator import send_history
from tests.support.api import client_of, device_path, new_key, new_org, ok
from tests.support.deployment import Deployment, Service

SECONDS, CONNECTIONS, ARRAY_RECORDS = 10, 64, 1_000
READS, INGEST_RATE = 200, 10_000
CHARTED, OTHERS = 100, 10_000
# Devices, readings of 9 points, and the days that they span. 52M points stay: texts go with raw rows.
HISTORY = [(CHARTED, 1_752_000, 365), (CHARTED, 864_000, 1), (OTHERS, 3_300_000, 1)]
LEAST_POINTS = 50_000_000

_VALUES = {f"sensor_{number}": 20.5 + number for number in range(8)} | {"status": "running"}
_LENGTH = re.compile(rb"content-length: (\d+)")


def run(deployment: Deployment, scale: float) -> Figures:
    """For a deployment with no worker yet. The gateway goes last, since its backlog would skew the reads."""
    server = deployment.start_api()
    return _reads(deployment, server, scale) | _gateway(deployment, server, max(SECONDS * scale, 0.5))


def _reads(deployment: Deployment, server: Service, scale: float) -> Figures:
    worker = deployment.start_worker()
    with deployment.producer() as producer:
        for devices, readings, days in HISTORY:
            sum(send_history(producer, Fleet(devices), max(round(readings * scale), devices), days * 86_400))
    deployment.drain(3600)
    settle(deployment)

    rate = max(round(INGEST_RATE * scale), 10)
    arguments = ["-m", "pipeline", "simulate", "--devices", str(OTHERS), "--rate", str(rate)]
    fleet, chance = deployment.start(arguments, 0, wait=False), random.Random(1)
    stored = worker.metric("tidemark_messages_total")
    year = {"from": now_ms() - 365 * DAY_MS}
    reads = {
        "latest values": ("latest", {}),
        "24 hours, one key": ("history", {"key": "temperature"}),
        "24 hours, all keys": ("history", {}),
        "a year, one key": ("history", year | {"key": "temperature"}),
        "a year, all keys": ("history", year),
    }
    with client_of(server, deployment.variables["api_key"]) as api:
        figures = {"points stored": ok(api.get("/orgs/default/usage", params={"from": 0}))["data_points"]}
        assert scale < 1 or figures["points stored"] >= LEAST_POINTS, figures
        while worker.metric("tidemark_messages_total") < stored + 3 * rate:
            assert fleet.process.poll() is None, fleet.log
            time.sleep(0.25)
        for name, (what, query) in reads.items():
            seconds = []
            for _ in range(max(round(READS * scale), 3)):
                path = f"{device_path('default', f'pump-{chance.randrange(CHARTED):02}')}/{what}"
                started = time.perf_counter()
                answer = api.get(path, params=query)
                seconds.append(time.perf_counter() - started)
                answer.raise_for_status()
                time.sleep(0.02)  # So that the reads span many of the worker's batches.
            figures[f"{name}, p95, ms"] = 1000 * float(np.percentile(seconds, 95))
    fleet.stop()
    worker.stop()
    return figures


def _gateway(deployment: Deployment, server: Service, seconds: float) -> Figures:
    """With an organisation's key, as devices would send. Kafka shares the machine; no worker does."""
    with client_of(server, deployment.variables["api_key"]) as api:
        key = new_key(api, org := new_org(api), "write")

    def posts(payload: object, devices: int) -> list[bytes]:
        paths = (f"/api/v1{device_path(org, f'sender-{number}')}/telemetry" for number in range(devices))
        return [_request("POST", path, key, json.dumps(payload)) for path in paths]

    def rate(requests: list[bytes], connections: int) -> tuple[float, float]:
        """Answers a second, and the server's CPU microseconds for each."""
        uvloop.run(_load(server, cycle(requests), connections, seconds / 4))  # Kafka's code warms up.
        before, started = cpu_seconds(server.process.pid), time.monotonic()
        answers = uvloop.run(_load(server, cycle(requests), connections, seconds))
        cpu = cpu_seconds(server.process.pid) - before
        return answers / (time.monotonic() - started), 1e6 * cpu / answers

    empty, empty_cpu = rate([_request("GET", "/healthz", key, "")], CONNECTIONS)
    single, single_cpu = rate(posts(_VALUES, 1_000), CONNECTIONS)
    array = [{"ts": now_ms() - back, "values": _VALUES} for back in range(ARRAY_RECORDS)]
    arrays, _ = rate(posts(array, 100), 8)
    return {
        "empty endpoint, requests/s": empty,
        "single records, requests/s": single,
        "single records, share of the empty endpoint": single / empty,
        "empty endpoint, CPU a request, µs": empty_cpu,
        "single records, CPU a request, µs": single_cpu,
        "arrays, records/s": arrays * ARRAY_RECORDS,
    }


def _request(method: str, path: str, key: str, body: str) -> bytes:
    headers = f"Host: tidemark\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}"
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode()


async def _load(server: Service, requests: Iterator[bytes], connections: int, seconds: float) -> int:
    """How many requests were answered. An HTTP client would cost more than the server does."""
    loop, address = asyncio.get_running_loop(), urlsplit(server.url)
    senders = [_Sender(requests, time.monotonic() + seconds) for _ in range(connections)]
    for sender in senders:
        await loop.create_connection(lambda sender=sender: sender, address.hostname, address.port)
    return sum(await asyncio.wait_for(asyncio.gather(*(sender.done for sender in senders)), seconds + 60))


class _Sender(asyncio.Protocol):
    """Sends its next request as soon as the last is answered."""

    def __init__(self, requests: Iterator[bytes], until: float) -> None:
        self.done: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._requests, self._until = requests, until
        self._answer, self._answers = b"", 0

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        transport.write(next(self._requests))

    def data_received(self, data: bytes) -> None:
        self._answer += data
        head, ended, body = self._answer.partition(b"\r\n\r\n")
        if not ended or len(body) < int(_LENGTH.search(head)[1]):
            return
        self._answer, self._answers = b"", self._answers + 1
        if not head.startswith(b"HTTP/1.1 20"):
            self.done.set_exception(RuntimeError(body.decode()))
        elif time.monotonic() < self._until:
            self._transport.write(next(self._requests))
            return
        else:
            self.done.set_result(self._answers)
        self._transport.close()

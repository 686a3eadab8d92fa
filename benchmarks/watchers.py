"""Live values: 1,000 watchers, each of its own device, beside 20,000 messages a second."""

import re
import resource
import selectors
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np

from benchmarks.harness import Bench, Figures, cpu_seconds
from benchmarks.steady import RATE, fleet_sending
from tests.support.deployment import Deployment, Service

WATCHERS, DEVICES, SECONDS = 1_000, 10_000, 30
_WARM_UP_SECONDS = 5

_EVENT = re.compile(rb'data: \{"device":"([^"]+)","key":"[^"]+","ts":(\d+)[^\n]*\n')
# A commit's time is when its insert reached the table, which is a little early.
_CLOCK = """
    CREATE MATERIALIZED VIEW written ENGINE = Memory AS
    SELECT device, toUnixTimestamp64Milli(ts) AS ms, toUnixTimestamp64Micro(now64(6)) / 1e6 AS at
    FROM head WHERE moves_latest != 'no' AND endsWith(device, '0')
"""


class Audience:
    """Bare sockets on one thread. It notes when bytes came, and looks at them only afterwards."""

    def __init__(self, sockets: ExitStack, api: Service, key: str, devices: list[str]) -> None:
        self._selector = sockets.enter_context(selectors.DefaultSelector())
        self._received: list[list[tuple[float, bytes]]] = [[] for _ in devices]
        address = urlsplit(api.url)
        for device, pieces in zip(devices, self._received, strict=True):
            connection = sockets.enter_context(socket.create_connection((address.hostname, address.port)))
            connection.sendall(
                f"GET /api/v1/orgs/default/live?device={device} HTTP/1.1\r\n"
                f"Host: {address.netloc}\r\nAuthorization: Bearer {key}\r\n\r\n".encode()
            )
            self._selector.register(connection, selectors.EVENT_READ, pieces)

    def listen(self, seconds: float) -> None:
        deadline = time.time() + seconds
        while (left := deadline - time.time()) > 0:
            for ready, _ in self._selector.select(left):
                piece = ready.fileobj.recv(1 << 16)
                assert piece, f"a stream has ended: {ready.data[-1:]}"
                ready.data.append((time.time(), piece))

    def updates(self) -> Iterator[tuple[str, int, float]]:
        """Each one's device, timestamp and time of arrival."""
        for pieces in self._received:
            ends = np.cumsum([len(piece) for _, piece in pieces])
            for event in _EVENT.finditer(b"".join(piece for _, piece in pieces)):
                yield event[1].decode(), int(event[2]), pieces[np.searchsorted(ends, event.end())][0]


def run(bench: Bench) -> Figures:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    devices, seconds = bench.scaled(DEVICES), max(bench.scaled(SECONDS), 3)
    watched = [f"pump-{number:0{len(str(devices - 1))}}" for number in range(0, devices, DEVICES // WATCHERS)]
    with bench.deployment() as deployment, ExitStack() as stack:
        deployment.store.execute(_CLOCK)
        worker, api = deployment.start_worker(), deployment.start_api()
        pids = worker.process.pid, api.process.pid, bench.clickhouse.pid

        def meters() -> np.ndarray:
            return np.array([worker.metric("tidemark_messages_total"), time.time(), *map(cpu_seconds, pids)])

        stack.enter_context(fleet_sending(deployment, devices, bench.scaled(RATE)))
        time.sleep(_WARM_UP_SECONDS)
        start = meters()
        time.sleep(seconds)
        alone = meters() - start

        audience = Audience(stack, api, deployment.variables["api_key"], watched)
        audience.listen(_WARM_UP_SECONDS)
        start = meters()
        audience.listen(seconds)
        beside = meters() - start
        delays = _delays(deployment, audience, since=start[1])
        return {
            "watchers": api.metric("tidemark_watchers"),
            "updates a second": len(delays) / seconds,
            "commit to update, median, s": np.median(delays),
            "commit to update, p99, s": np.percentile(delays, 99),
            "worker CPU a message, unwatched, µs": 1e6 * alone[2] / alone[0],
            "worker CPU a message, watched, µs": 1e6 * beside[2] / beside[0],
            "API, % of a core": 100 * beside[3] / beside[1],
            "ClickHouse, unwatched, % of a core": 100 * alone[4] / alone[1],
            "ClickHouse, watched, % of a core": 100 * beside[4] / beside[1],
        }


def _delays(deployment: Deployment, audience: Audience, since: float) -> list[float]:
    rows = deployment.rows("SELECT device, ms, min(at) AS at FROM written GROUP BY ALL")
    committed = {(row["device"], row["ms"]): row["at"] for row in rows}
    return [at - committed[device, ms] for device, ms, at in audience.updates() if at >= since]

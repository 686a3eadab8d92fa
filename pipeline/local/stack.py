"""Everything on one machine: Kafka, ClickHouse, the workers and the HTTP API."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from pipeline.errors import Refused
from pipeline.local.clickhouse import ClickHouseServer
from pipeline.local.data_folder import DataFolder
from pipeline.local.kafka import KafkaServer
from pipeline.local.ports import HOST, free_port, require_free
from pipeline.local.process import GRACE_SECONDS, Process
from pipeline.local.services import TIDEMARK, Service
from pipeline.local.supervisor import supervising
from pipeline.logs import UPGRADE_PROGRESS


@dataclass(frozen=True)
class Stack:
    folder: DataFolder
    kafka: KafkaServer
    clickhouse: ClickHouseServer
    workers: list[Service]
    api: Service
    variables: dict[str, str]
    """What the folder's `env` file holds."""


@contextmanager
def running_stack(
    folder: DataFolder,
    *,
    api_port: int,
    kafka_port: int,
    clickhouse_port: int,
    workers: int,
    report: Callable[[str], None],
) -> Iterator[Stack]:
    """Inside, everything is ready and supervised. However it is left, no process remains.

    A port of 0 takes a free one. Raises `Refused` or `Unavailable` if the stack cannot start.
    """
    with folder.locked(), ExitStack() as held:
        _check_ports({"the HTTP API": api_port, "Kafka": kafka_port, "ClickHouse": clickhouse_port})
        stack = _plan(folder, api_port or free_port(), kafka_port, clickhouse_port, workers)
        # ClickHouse goes first, so that it starts while Kafka is downloaded or formatted.
        servers, services = [stack.clickhouse, stack.kafka], [*stack.workers, stack.api]
        held.enter_context(_running(servers))
        _migrate(stack, report)
        held.enter_context(_running(services))
        held.enter_context(supervising([*servers, *services], report))
        held.enter_context(folder.published(stack.variables))
        yield stack


def _migrate(stack: Stack, report: Callable[[str], None]) -> None:
    """With no time limit, since an upgrade takes as long as the store is large."""
    process = Process(
        "migrate", [*TIDEMARK, "migrate"], stack.folder.logs / "migrate.log", stack.api.environment
    )
    process.on_line = lambda line: report(line) if line.startswith(UPGRADE_PROGRESS) else None
    process.run()


def _check_ports(ports: dict[str, int]) -> None:
    chosen = {purpose: port for purpose, port in ports.items() if port}
    for purpose, port in chosen.items():
        if list(chosen.values()).count(port) > 1:
            raise Refused(f"port {port} cannot serve both {purpose} and something else")
        try:
            require_free(port, purpose)
        except Refused as error:
            raise Refused(f"{error} (`--port 0` takes free ports)") from None


def _plan(folder: DataFolder, api_port: int, kafka_port: int, clickhouse_port: int, workers: int) -> Stack:
    kafka = KafkaServer(
        folder.kafka, kafka_port, password=folder.secret("kafka_password"), log=folder.logs / "kafka.log"
    )
    clickhouse = ClickHouseServer(
        folder.clickhouse,
        clickhouse_port,
        password=folder.secret("clickhouse_password"),
        log=folder.logs / "clickhouse.log",
    )
    variables = {
        **kafka.variables,
        "TIDEMARK_CLICKHOUSE": clickhouse.url,
        "TIDEMARK_URL": f"http://{HOST}:{api_port}",
        "TIDEMARK_API_KEY": folder.secret("api_key"),
    }
    environment = _inherited() | variables | {"TIDEMARK_DATA": str(folder.path)}
    api = Service(
        "the HTTP API", ["serve", "--port", str(api_port)], api_port, folder.logs / "api.log", environment
    )

    def worker(number: int) -> Service:
        port, log = free_port(), folder.logs / f"worker-{number}.log"
        return Service(
            f"worker {number}", ["worker"], port, log, environment | {"TIDEMARK_WORKER_PORT": str(port)}
        )

    return Stack(folder, kafka, clickhouse, [worker(n + 1) for n in range(workers)], api, variables)


def _inherited() -> dict[str, str]:
    """The user's settings reach the children, but for those that describe how to reach another cluster."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TIDEMARK_KAFKA_")}
    unproxied = ",".join(filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), HOST)))
    return kept | {"TIDEMARK_WORKER_HOST": HOST, "no_proxy": unproxied, "PYTHONUNBUFFERED": "1"}


@contextmanager
def _running(processes: Sequence[Process]) -> Iterator[None]:
    """Start the processes side by side, and stop them side by side."""
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.wait_ready()
        yield
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.kill(after_seconds=GRACE_SECONDS)

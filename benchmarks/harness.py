"""What every benchmark needs: servers, a backlog, and meters on processes."""

import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow as pa

from pipeline.clock import now_ms
from pipeline.local.clickhouse import ClickHouseServer
from pipeline.local.kafka import KafkaServer
from pipeline.retrying import patiently
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store
from pipeline.store.compaction import compact
from pipeline.store.running_writes import COMPACTION, running_writes
from pipeline.store.windows import trim, trim_is_due
from tests.support.deployment import Deployment, Service, eventually

Figures = dict[str, float]

# Tests shorten these. Benchmarks run on the defaults.
DEFAULTS = {name: Settings.model_fields[name].default for name in ("partitions", "batch_seconds")}
_FEWEST_PARTS = "merge_selector_small_parts_min_count"


@dataclass(frozen=True)
class Bench:
    kafka: KafkaServer
    clickhouse: ClickHouseServer
    folder: Path
    scale: float
    """1 for the sizes that the docs state."""

    def deployment(self, **settings: object) -> Deployment:
        return Deployment(self.kafka, self.clickhouse, self.folder, **DEFAULTS | settings)

    def scaled(self, size: int) -> int:
        return max(round(size * self.scale), 1)


@contextmanager
def servers(scale: float, clickhouse_variables: Mapping[str, str] | None = None) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="tidemark-bench-") as name:
        folder = Path(name)
        clickhouse = ClickHouseServer(folder / "clickhouse")
        clickhouse.environment = {**clickhouse.environment, **(clickhouse_variables or {})}
        with KafkaServer(folder / "kafka") as kafka, clickhouse:
            yield Bench(kafka, clickhouse, folder, scale)


def cpu_seconds(pid: int) -> float:
    """User and system time, of all its threads."""
    return sum(psutil.Process(pid).cpu_times()[:2])


def peak_megabytes(pid: int) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def publish(deployment: Deployment, batches: Iterable[pa.RecordBatch]) -> int:
    """Returns how many messages Kafka took."""
    sent = 0
    with deployment.producer() as producer:
        for batch in batches:
            producer.send_batch(batch)
            sent += len(batch)
    return sent


def wait_for_messages(count: int, *workers: Service) -> None:
    """Asks the workers, since asking ClickHouse would add to its CPU. It asks often only near the end."""
    started, names = time.monotonic(), ("tidemark_messages_total", "tidemark_dead_letters_total")
    while (done := sum(worker.metric(*names) for worker in workers)) < count:
        seconds_left = (time.monotonic() - started) * (count - done) / done if done else 1
        time.sleep(min(max(seconds_left / 4, 0.05), 1))


def settle(deployment: Deployment) -> None:
    """Do now all the work that the stored messages will cause: compaction, rollups, a trim and merges."""
    store, quiet = Store(deployment.settings.model_copy(update={"clickhouse_timeout": 3600})), 0
    while quiet < 3:  # A worker's own compaction must not be cut short, and done twice.
        time.sleep(0.3)
        quiet = 0 if running_writes(store, COMPACTION) else quiet + 1
    patiently(lambda: compact(store, everything=True), 3600)
    if trim_is_due(store, now_ms(), 0):
        trim(store, now_ms())
    _wait_for_merges(deployment)


def _wait_for_merges(deployment: Deployment) -> None:
    """Until ClickHouse has started no merge or mutation for two seconds.

    Parts that are too few for a merge would wait for minutes. They are merged now, so that their cost counts.
    """
    tables = deployment.rows(
        "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'"
    )
    for table in tables:
        deployment.store.execute(f"ALTER TABLE {table['name']} MODIFY SETTING {_FEWEST_PARTS} = 0")
        deployment.store.execute(f"SYSTEM START MERGES {table['name']}")  # Wakes the table's scheduler.
    busy = """
        SELECT (SELECT count() FROM system.merges)
            + (SELECT count() FROM system.mutations WHERE NOT is_done) AS n
    """
    quiet = 0
    while quiet < 4:
        time.sleep(0.5)
        quiet = 0 if deployment.rows(busy)[0]["n"] else quiet + 1
    for table in tables:
        deployment.store.execute(f"ALTER TABLE {table['name']} RESET SETTING {_FEWEST_PARTS}")


def disk_bytes(deployment: Deployment) -> dict[str, int]:
    rows = deployment.rows("""
        SELECT table, sum(bytes_on_disk) AS bytes FROM system.parts
        WHERE active AND database = currentDatabase() GROUP BY table
    """)
    return {row["table"]: row["bytes"] for row in rows}


@dataclass(frozen=True)
class Drained:
    messages: int
    points: int
    """Stored, so without duplicates."""
    seconds: float
    worker_seconds: float
    clickhouse_seconds: float
    """With the compaction and the merges that follow."""
    kafka_seconds: float
    worker_megabytes: float

    @property
    def system_seconds(self) -> float:
        return self.worker_seconds + self.clickhouse_seconds + self.kafka_seconds

    def microseconds(self, seconds: float) -> float:
        """A message."""
        return 1e6 * seconds / self.messages


def drain(
    bench: Bench, deployment: Deployment, messages: int, workers: int = 1, **settings: object
) -> Drained:
    """Start workers on a waiting backlog, and meter everything from the moment that one is ready."""
    services = [deployment.start_worker(wait=False, **settings) for _ in range(workers)]
    pids = bench.clickhouse.pid, bench.kafka.pid, *(service.process.pid for service in services)
    marks = []

    def one_is_ready() -> bool:
        marks.append((time.monotonic(), list(map(cpu_seconds, pids))))
        return any(service.ready() for service in services)

    eventually(one_is_ready)
    started, before = marks[-2]  # It may have begun just after that look.
    wait_for_messages(messages, *services)
    seconds = time.monotonic() - started
    _, kafka_seconds, *worker_seconds = (
        cpu_seconds(pid) - was for pid, was in zip(pids, before, strict=True)
    )
    megabytes = max(map(peak_megabytes, pids[2:]))
    points = round(sum(service.metric("tidemark_stored_points_total") for service in services))
    for service in services:
        service.stop()
    settle(deployment)
    clickhouse_seconds = cpu_seconds(pids[0]) - before[0]
    return Drained(
        messages, points, seconds, sum(worker_seconds), clickhouse_seconds, kafka_seconds, megabytes
    )

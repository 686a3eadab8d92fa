"""Live traffic, where a batch holds few messages of each device and ClickHouse merges as it goes."""

import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from benchmarks.harness import Bench, Figures, cpu_seconds, publish, settle, wait_for_messages
from benchmarks.traffic import among_orgs, fleet_backlog
from pipeline.clock import now_ms
from pipeline.control.events import CreateOrg, Org, SaveFlow
from pipeline.ingest.fleet import Fleet
from pipeline.ingest.simulator import send_live
from tests.support.deployment import Deployment

RATE = 20_000

_RUNNING_TOTAL = """
steps:
  - latest: {before: energy}
  - set: {energy: "coalesce(latest.before, 0) + power"}
  - save_telemetry
"""


@contextmanager
def fleet_sending(deployment: Deployment, devices: int, rate: float) -> Iterator[list[int]]:
    """Yields a list whose sum is the number of messages sent so far."""
    stop, sent = threading.Event(), []

    def send() -> None:
        with deployment.producer() as producer:
            for count in send_live(producer, Fleet(devices), rate):
                sent.append(count)
                if stop.is_set():
                    break

    (sender := threading.Thread(target=send)).start()
    try:
        yield sent
    finally:
        stop.set()
        sender.join()


def latency(bench: Bench) -> Figures:
    """From `Producer.send` until the `latest` view shows the reading, beside 20,000 messages a second."""
    with bench.deployment() as deployment:
        worker = deployment.start_worker()
        with fleet_sending(deployment, 10_000, RATE):
            time.sleep(5)
            return _delays(deployment, bench.scaled(40)) | {
                "lag at the end, messages": worker.metric("tidemark_lag_messages")
            }


def slow_flow(bench: Bench) -> Figures:
    """The same delay while another organisation's running total works through one device's backlog."""
    with bench.deployment() as deployment:
        deployment.control.submit(CreateOrg(Org("slow")))
        deployment.control.submit(SaveFlow("slow", "root", _RUNNING_TOTAL))
        worker, readings = deployment.start_worker(), bench.scaled(40_000)
        started = time.monotonic()
        publish(deployment, among_orgs(fleet_backlog(readings, 1), ["slow"]))
        delays = _delays(deployment, bench.scaled(20))
        assert worker.metric("tidemark_organisations_behind") or bench.scale < 1
        deployment.drain(600)
        return delays | {"the running total, records a second": readings / (time.monotonic() - started)}


def _delays(deployment: Deployment, probes: int) -> Figures:
    delays, probe = [], deployment.producer()
    for number in range(probes):
        time.sleep(number * 0.37 % 1)  # So that probes meet every phase of the batch cycle.
        started = time.monotonic()
        probe.send("probe", {"number": number}, now_ms())
        probe.flush()
        while not deployment.rows(f"SELECT 1 FROM latest WHERE device = 'probe' AND number = {number}"):
            time.sleep(0.1)
        delays.append(time.monotonic() - started)
    return {"median, s": statistics.median(delays), "slowest, s": max(delays)}


def live(bench: Bench, seconds: int = 120) -> Figures:
    """200,000 devices at 20,000 messages a second: one message a device in a batch."""
    with bench.deployment() as deployment:
        worker = deployment.start_worker()
        pids = worker.process.pid, bench.clickhouse.pid, bench.kafka.pid
        before = list(map(cpu_seconds, pids))
        with fleet_sending(deployment, bench.scaled(200_000), RATE) as sent:
            time.sleep(bench.scaled(seconds))
        stopped = time.monotonic()
        wait_for_messages(sum(sent), worker)
        behind, worker_seconds = time.monotonic() - stopped, cpu_seconds(pids[0]) - before[0]
        worker.stop()
        settle(deployment)
        return {
            "worker CPU a message, µs": 1e6 * worker_seconds / sum(sent),
            "ClickHouse CPU a message, µs": 1e6 * (cpu_seconds(pids[1]) - before[1]) / sum(sent),
            "Kafka CPU a message, µs": 1e6 * (cpu_seconds(pids[2]) - before[2]) / sum(sent),
            "behind at the end, s": behind,
        }


def soak(bench: Bench) -> Figures:
    """Resident memory through 20 minutes at 10,000 messages a second, by the quarter."""
    samples = defaultdict(list)
    with bench.deployment() as deployment:
        worker = deployment.start_worker()
        processes = {
            "worker": psutil.Process(worker.process.pid),
            "ClickHouse": psutil.Process(bench.clickhouse.pid),
        }
        with fleet_sending(deployment, 10_000, RATE / 2):
            for second in range(duration := bench.scaled(1200)):
                time.sleep(1)
                for name, process in processes.items():
                    samples[name, 4 * second // duration + 1].append(process.memory_info().rss / 1e6)
    return {
        f"{name}, quarter {quarter}, {label} MB": summary(megabytes)
        for (name, quarter), megabytes in sorted(samples.items())
        for label, summary in (("median", statistics.median), ("highest", max))
    }

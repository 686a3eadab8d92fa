"""The standard backlog against itself with one thing changed, in the same run."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

import confluent_kafka
import pyarrow as pa

from benchmarks.harness import Bench, Drained, Figures, drain, publish
from benchmarks.traffic import MESSAGES, among_orgs, fleet_backlog
from pipeline.broker.config import producer_config
from pipeline.control.events import CreateOrg, Org, SaveFlow
from pipeline.messages.avro import wire
from tests.support.deployment import Deployment

READINGS = 600_000

COMPUTING_FLOW = """
steps:
  - filter: temperature > -40
  - set: {fahrenheit: temperature * 1.8 + 32, apparent_power: voltage * current}
  - drop: [rssi]
  - save_telemetry
"""
DEADBAND_FLOW = (Path(__file__).parent.parent / "docs" / "flows" / "deadband.yaml").read_text()


def drained(bench: Bench, fill: Callable[[Deployment], int], **settings: object) -> Drained:
    with bench.deployment() as deployment:
        return drain(bench, deployment, fill(deployment), **settings)


def warm_up(bench: Bench) -> None:
    """New servers are slow at first, which would count against whatever is measured first."""
    drained(bench, with_flow("", fleet_backlog(bench.scaled(READINGS))))


def with_flow(source: str, batches: Iterable[pa.RecordBatch]) -> Callable[[Deployment], int]:
    def fill(deployment: Deployment) -> int:
        if source:
            deployment.control.submit(SaveFlow("default", "root", source))
        return publish(deployment, batches)

    return fill


def with_orgs(count: int, batches: Iterable[pa.RecordBatch]) -> Callable[[Deployment], int]:
    def fill(deployment: Deployment) -> int:
        orgs = [f"org-{number}" for number in range(count)]
        for org in orgs:
            deployment.control.submit(CreateOrg(Org(org)))
        return publish(deployment, among_orgs(batches, orgs))

    return fill


def state_manager(bench: Bench) -> Figures:
    """The whole system's CPU a message, with windows and with a forgetTime that keeps every reading out."""
    warm_up(bench)
    readings = bench.scaled(MESSAGES)
    without = drained(bench, with_flow("", fleet_backlog(readings, age_seconds=2)), forget_time=1)
    holding = drained(bench, with_flow("", fleet_backlog(readings)))
    return {
        "without windows, µs": without.microseconds(without.system_seconds),
        "with windows and one trim, µs": holding.microseconds(holding.system_seconds),
        "added, %": 100 * (holding.system_seconds / without.system_seconds - 1),
    }


def flows(bench: Bench) -> Figures:
    """Worker CPU, as a multiple of the default flow's."""
    readings, one_device = bench.scaled(READINGS), bench.scaled(20_000)

    def worker(fill: Callable[[Deployment], int]) -> float:
        result = drained(bench, fill)
        return result.microseconds(result.worker_seconds)

    warm_up(bench)
    default = worker(with_flow("", fleet_backlog(readings)))
    return {
        "default flow, µs": default,
        "filter, two computed keys and a drop": worker(with_flow(COMPUTING_FLOW, fleet_backlog(readings)))
        / default,
        "deadband": worker(with_flow(DEADBAND_FLOW, fleet_backlog(readings))) / default,
        "200 organisations": worker(with_orgs(200, fleet_backlog(readings))) / default,
        "deadband on one device, µs": worker(with_flow(DEADBAND_FLOW, fleet_backlog(one_device, 1))),
        "the same, ten times as long, µs": worker(
            with_flow(DEADBAND_FLOW, fleet_backlog(10 * one_device, 1))
        ),
    }


def hostile(bench: Bench) -> Figures:
    """Messages a second, as a share of clean traffic's."""
    readings = bench.scaled(READINGS)

    def speed(*, keyed: bool = True, spoil: Callable[[bytes], bytes] = bytes) -> float:
        def fill(deployment: Deployment) -> int:
            producer = confluent_kafka.Producer(producer_config(deployment.settings, 60) | {"linger.ms": 20})
            topic, count = deployment.topic(), itertools.count()
            for batch in fleet_backlog(readings):
                for device, value in zip(
                    batch["device"].to_pylist(), wire.encode_batch(batch).to_pylist(), strict=True
                ):
                    key = f"default/{device}" if keyed else None
                    producer.produce(topic, value if next(count) % 10 else spoil(value), key)
                producer.flush()
            return next(count)

        result = drained(bench, fill)
        return result.messages / result.seconds

    warm_up(bench)
    clean = speed()
    return {
        "clean, messages a second": clean,
        "no keys, so 7 in 8 are forwarded": speed(keyed=False) / clean,
        "every tenth message cut short": speed(spoil=lambda value: value[:-20]) / clean,
    }

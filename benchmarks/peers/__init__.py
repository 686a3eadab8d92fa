"""Tidemark beside what a user would build instead, on one backlog. docs/peers.md describes each peer."""

from collections.abc import Collection
from dataclasses import replace

from benchmarks.comparisons import warm_up
from benchmarks.harness import Bench, Figures
from benchmarks.peers import commands
from benchmarks.peers.contest import Contest, Result
from pipeline.local.kafka import KafkaServer

PEERS = ("faust", "quix", "kafka-streams", "parts", "faust-storing", "quix-storing", "clickhouse")

# The chart finds its figures by these.
CPU, RATE = "worker CPU a message, µs", "stored messages a second"
PARTS, ONE_WORKER = "Tidemark's parts", "Tidemark, one worker"

# Of the backlog, which has 200 readings a device. A window is full after 30.
_FAUST_SHARE = 0.3
_QUIX_SHARE = 0.4


def run(bench: Bench, peers: Collection[str] = PEERS) -> Figures:
    """Raises `WrongOutput` if Tidemark or a peer gets the job wrong."""
    if unknown := set(peers) - set(PEERS):
        raise ValueError(f"there is no peer {min(unknown)}: choose from {', '.join(PEERS)}")
    # A broker of its own, with Kafka's usual wait for a new group's members: two processes then share
    # the partitions from the start, and no rebalance falls inside a meter.
    waiting = {"group.initial.rebalance.delay.ms": 3000}
    with KafkaServer(bench.folder / "peers-kafka", properties=waiting) as kafka:
        bench = replace(bench, kafka=kafka)
        warm_up(bench)
        with bench.deployment() as deployment:
            contest = Contest(bench, deployment)
            one, both = contest.one_worker(), contest.worker_a_core()
            ours = Result(one.cpu_microseconds, both.messages_a_second)
            figures = {
                f"Tidemark: {CPU}": ours.cpu_microseconds,
                f"Tidemark: {RATE}": ours.messages_a_second,
                f"{ONE_WORKER}: {RATE}": one.messages_a_second,
            }
            for peer in peers:
                figures |= _measure(peer, bench, contest, ours)
            return figures


def _measure(peer: str, bench: Bench, contest: Contest, ours: Result) -> Figures:
    def in_memory(name: str, command: list[str], share: float) -> Figures:
        theirs = contest.in_memory(name, command, share)
        return {
            f"{name}: {CPU}": theirs.cpu_microseconds,
            f"{name}: its CPU / Tidemark's": theirs.cpu_microseconds / ours.cpu_microseconds,
            **{f"{name}: {step}, µs": cost for step, cost in theirs.step_microseconds.items()},
        }

    def storing(name: str, command: list[str], share: float) -> Figures:
        theirs = contest.storing(name, command, share).messages_a_second
        return {
            f"{name}: {RATE}": theirs,
            f"{name}: Tidemark's rate / its rate": ours.messages_a_second / theirs,
        }

    match peer:
        case "faust":
            return in_memory("Faust", commands.faust(), _FAUST_SHARE)
        case "quix":
            return in_memory("Quix Streams", commands.quix_streams(), _QUIX_SHARE)
        case "kafka-streams":
            return in_memory("Kafka Streams", commands.kafka_streams(bench.folder / "peers-classes"), 1)
        case "parts":
            return in_memory(PARTS, commands.parts(), 1)
        case "faust-storing":
            return storing("Faust to ClickHouse", commands.faust(), _FAUST_SHARE)
        case "quix-storing":
            return storing("Quix Streams to ClickHouse", commands.quix_streams(), _QUIX_SHARE)
    ceiling = contest.ceiling()
    return {
        "ClickHouse alone: CPU a message, µs": ceiling.cpu_microseconds,
        f"ClickHouse alone: {RATE}": ceiling.messages_a_second,
        "ClickHouse alone: Tidemark's share": ours.messages_a_second / ceiling.messages_a_second,
    }

"""The CPU that a system spends on live traffic, with all the work that the traffic causes later."""

import time

from benchmarks.databases.database import Database
from benchmarks.databases.expected import Expected
from benchmarks.databases.traffic import Shape, as_it_happens
from benchmarks.harness import Bench, Figures, cpu_seconds
from pipeline.ingest.fleet import Fleet

_SECONDS = 300
"""Long enough to hold a job that runs every five minutes."""


def run(bench: Bench, system: type[Database], *, devices: int, period_seconds: int) -> Figures:
    shape = Shape(bench.scaled(devices), period_seconds, live=True)
    fleet, expected, seconds = Fleet(shape.devices), Expected(), bench.scaled(_SECONDS)
    with system.started(bench, shape) as database:

        def send_for(seconds: int) -> int:
            sent = 0
            for messages in as_it_happens(fleet, shape, seconds, database.ticks_a_batch):
                if len(messages):
                    database.send(messages)
                    expected.add(messages)
                    sent += len(messages)
            return sent

        def cpu() -> dict[str, float]:
            return {name: cpu_seconds(pid) for name, pid in database.pids().items()}

        # A device's first message costs more than the rest, and none of that may reach the meter.
        send_for(period_seconds)
        database.catch_up()
        database.settle()

        before, started = cpu(), time.monotonic()
        sent = send_for(seconds)
        database.catch_up()
        unsettled, behind = cpu(), time.monotonic() - started - seconds
        database.settle()
        after = cpu()
        expected.check_stored_once(database)

    costs = {name: 1e6 * (after[name] - before[name]) / sent for name in after}
    return {
        "CPU a message, µs": sum(costs.values()),
        **{f"of which {name}, µs": cost for name, cost in costs.items() if len(costs) > 1},
        "of which settling at the end, µs": 1e6 * (sum(after.values()) - sum(unsettled.values())) / sent,
        "behind at the end, s": behind,
    }

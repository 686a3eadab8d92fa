"""Tidemark beside time-series databases, on the same traffic. docs/databases.md describes the method."""

from collections.abc import Callable
from functools import partial

from benchmarks.databases import history, live
from benchmarks.databases.database import Database
from benchmarks.databases.questdb import QuestDB
from benchmarks.databases.tidemark import Tidemark
from benchmarks.databases.victoriametrics import VictoriaMetrics
from benchmarks.harness import Bench, Figures

Measure = Callable[[Bench, type[Database]], Figures]

_SYSTEMS = (Tidemark, VictoriaMetrics, QuestDB)
_MEASURES: dict[str, Measure] = {
    "databases-live": partial(live.run, devices=200_000, period_seconds=10),
    "databases-live-wide": partial(live.run, devices=1_200_000, period_seconds=60),
    "databases-history": history.four_days,
    "databases-quarter": history.quarter,
}


def benchmarks() -> dict[str, Callable[[Bench], Figures]]:
    """Each by its name for all the systems, and with a system's name added for that one alone."""
    choices = {"": _SYSTEMS} | {f"-{system.name.lower()}": (system,) for system in _SYSTEMS}
    return {
        name + suffix: partial(_in_turn, measure, systems)
        for name, measure in _MEASURES.items()
        for suffix, systems in choices.items()
    }


def _in_turn(measure: Measure, systems: tuple[type[Database], ...], bench: Bench) -> Figures:
    return {
        f"{system.name}: {label}": figure
        for system in systems
        for label, figure in measure(bench, system).items()
    }

"""The figures of repeated runs, as they are printed and saved."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import msgspec

Runs = dict[str, list[float]]
"""Each figure's value in each run."""


class Results(msgspec.Struct):
    scale: float
    benchmarks: dict[str, Runs] = {}

    def add(self, benchmark: str, figures: dict[str, float]) -> None:
        for label, figure in figures.items():
            self.benchmarks.setdefault(benchmark, {}).setdefault(label, []).append(float(figure))

    def save(self, file: Path) -> None:
        file.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def load(file: Path) -> Results:
    return msgspec.json.decode(file.read_bytes(), type=Results)


def lines(runs: Runs) -> Iterator[str]:
    """Each figure's median, and its range if there was more than one run."""
    for label, values in runs.items():
        spread = f"  ({_shown(min(values))} to {_shown(max(values))})" if values[1:] else ""
        yield f"  {label:<62}{_shown(statistics.median(values)):>14}{spread}"


def _shown(figure: float) -> str:
    return f"{figure:,.{0 if figure >= 1000 else 2}f}"

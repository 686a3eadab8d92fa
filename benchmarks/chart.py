"""Draw the peers' chart from what `python -m benchmarks --json FILE peers` saved."""

import argparse
import statistics
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.peers import CPU, ONE_WORKER, PARTS, RATE
from benchmarks.results import Results, Runs, load

_CHART = Path(__file__).parents[1] / "docs" / "peers.svg"
# The background is the page's. Each colour has a contrast of at least 3 on both white and near black.
_INK, _OURS, _PEER = "#737d89", "#2f81f7", "#8b949e"
_BOUNDS = {PARTS: "Tidemark's parts, on the peers' job", "ClickHouse alone": "Ceiling: ClickHouse alone"}
_STYLE = {
    "font.size": 11,
    "svg.hashsalt": "tidemark",  # The same figures give the same file.
    **dict.fromkeys(("text.color", "ytick.color", "axes.edgecolor"), _INK),
    **{f"axes.spines.{side}": False for side in ("top", "right", "bottom")},
}


def draw(results: Results, file: Path) -> None:
    runs = results.benchmarks["peers"]
    cpu, rate = _by_program(runs, CPU), _by_program(runs, RATE)
    count = len(cpu["Tidemark"])
    note = f"Medians of {count} runs, with lines from least to most." if count > 1 else "One run."
    if results.scale != 1:
        note += f" At {results.scale:g} times the standard size."
    with matplotlib.rc_context(_STYLE):
        figure = Figure((8, 1.5 + 0.38 * (len(cpu) + len(rate))), layout="constrained")
        figure.get_layout_engine().set(hspace=0.08)
        upper, lower = figure.subplots(2, height_ratios=[len(cpu), len(rate)])
        _bars(upper, "Worker CPU a message, µs (less is better)", cpu, ",.1f", least_first=True)
        _bars(lower, "Stored messages a second (more is better)", rate, ",.0f", least_first=False)
        figure.supxlabel(note, fontsize=10)
        figure.savefig(file, transparent=True, metadata={"Date": None, "Creator": None})


def _by_program(runs: Runs, measure: str) -> Runs:
    ending = f": {measure}"
    return {label.removesuffix(ending): values for label, values in runs.items() if label.endswith(ending)}


def _bars(axes: Axes, title: str, programs: Runs, shown: str, *, least_first: bool) -> None:
    medians = {name: statistics.median(values) for name, values in programs.items()}
    names = sorted(medians, key=medians.__getitem__, reverse=least_first)
    for row, name in enumerate(names):
        values, colour = programs[name], _OURS if name in ("Tidemark", ONE_WORKER) else _PEER
        axes.barh(row, medians[name], 0.65, color=colour, edgecolor=colour, fill=name not in _BOUNDS)
        axes.hlines(row, min(values), max(values), _INK, linewidth=2)
        label = format(medians[name], shown)
        axes.annotate(label, (max(values), row), (6, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(names)), [_BOUNDS.get(name, name) for name in names])
    axes.set(xticks=[], xlim=(0, 1.15 * max(map(max, programs.values()))))
    axes.tick_params(length=0, pad=6)
    axes.set_title(title, loc="left", fontsize=12, fontweight="bold")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("--output", type=Path, default=_CHART, help="by default docs/peers.svg")
    arguments = parser.parse_args()
    if "peers" not in (results := load(arguments.figures)).benchmarks:
        parser.error(f"{arguments.figures} holds no run of `peers`")
    draw(results, arguments.output)


if __name__ == "__main__":
    main()

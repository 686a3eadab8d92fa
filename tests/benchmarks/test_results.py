"""Saved figures, and the chart that is drawn from them."""

import subprocess
import sys
from pathlib import Path

from benchmarks.peers import CPU, RATE
from benchmarks.results import Results, lines, load


def three_runs():
    results = Results(1)
    for ours, theirs, rate in ((3.0, 90, 120_000), (2.5, 70, 100_000), (9.0, 80, 170_000)):
        figures = {f"Tidemark: {CPU}": ours, f"Faust: {CPU}": theirs, f"Tidemark: {RATE}": rate}
        results.add("peers", figures | {"Faust: its CPU / Tidemark's": theirs / ours})
    return results


def test_saved_runs_print_as_medians_and_ranges(tmp_path):
    three_runs().save(file := tmp_path / "figures.json")
    printed = [" ".join(line.split()) for line in lines(load(file).benchmarks["peers"])]
    assert printed[0] == "Tidemark: worker CPU a message, µs 3.00 (2.50 to 9.00)"
    assert printed[2] == "Tidemark: stored messages a second 120,000 (100,000 to 170,000)"


def test_the_chart_labels_each_program_with_its_median(tmp_path):
    three_runs().save(file := tmp_path / "figures.json")
    command = [sys.executable, "-m", "benchmarks.chart", file, "--output", chart := tmp_path / "peers.svg"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    drawn = chart.read_text(
        encoding="utf-8"
    )  # Text is drawn as outlines, each after a comment that holds it.
    assert [
        text for text in ("Tidemark", "Faust", "3.0", "80.0", "120,000") if f"<!-- {text} -->" not in drawn
    ] == []

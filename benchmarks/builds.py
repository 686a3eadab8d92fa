"""An earlier build beside this one, with its own worker, migrations and ClickHouse endpoint."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import DEFAULTS, Bench, Figures, servers
from tests.support.deployment import Deployment

_ROOT = Path(__file__).parents[1]


def compare(benchmark: Callable[[Bench], Figures], commit: str, scale: float) -> Figures:
    """Each build gets new servers. Both need the same format of store, since this tree's code compacts it."""
    with tempfile.TemporaryDirectory(prefix="tidemark-build-") as folder:
        archive = subprocess.check_output(["git", "archive", commit, "pipeline", "schemas"], cwd=_ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        theirs = _measure(benchmark, Path(folder), scale)
    ours = _measure(benchmark, _ROOT, scale)
    return {
        **{f"{commit}: {label}": figure for label, figure in theirs.items()},
        **{f"this build: {label}": figure for label, figure in ours.items()},
        **{
            f"{label.removesuffix(', µs')}, this build / {commit}": ours[label] / theirs[label]
            for label in ours
            if "CPU" in label
        },
    }


def _measure(benchmark: Callable[[Bench], Figures], source: Path, scale: float) -> Figures:
    # Without a safe path, `python -m` would find the working directory's package first.
    variables = {"PYTHONPATH": str(source), "PYTHONSAFEPATH": "1"}
    with servers(scale, variables) as bench:
        where = [sys.executable, "-c", "from pipeline.resources import SCHEMAS; print(SCHEMAS)"]
        found = subprocess.check_output(where, env=bench.clickhouse.environment, text=True)
        assert Path(found.strip()).is_relative_to(source), f"{found} is not of the build in {source}"
        return benchmark(_BuildBench(bench.kafka, bench.clickhouse, bench.folder, scale, variables))


@dataclass(frozen=True)
class _BuildBench(Bench):
    variables: dict[str, str]

    def deployment(self, **settings: object) -> Deployment:
        return _BuildDeployment(self, **settings)


class _BuildDeployment(Deployment):
    def __init__(self, bench: _BuildBench, **settings: object) -> None:
        self._build_variables = bench.variables
        with patch("tests.support.deployment.set_up"):  # It would apply this tree's migrations.
            super().__init__(bench.kafka, bench.clickhouse, bench.folder, **settings)
        for name in DEFAULTS.keys() - settings.keys():  # Each build runs on its own defaults.
            del self.variables[name]
        migrated = self.run("migrate")
        assert migrated.returncode == 0, migrated.stderr

    def environment(self, **settings: object) -> dict[str, str]:
        return super().environment(**settings) | self._build_variables

"""What pyproject.toml says of the package."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def names(requirements):
    return {re.match(r"[\w.-]+", each)[0].lower().replace("_", "-") for each in requirements}


def imported_by(folder):
    modules = set()
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names


def test_version_prints_the_version_of_the_package():
    done = subprocess.run([sys.executable, "-m", "pipeline", "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"tidemark {PROJECT['version']}\n", "")


@pytest.mark.parametrize(
    ("folder", "extras", "own"),
    [
        ("pipeline", ["import", "local"], {"pipeline"}),
        ("tests", ["import", "local", "dev"], {"pipeline", "tests", "benchmarks"}),
    ],
    ids=["pipeline", "tests"],
)
def test_every_imported_library_is_declared(folder, extras, own):
    declared = names(PROJECT["dependencies"]).union(
        *(names(PROJECT["optional-dependencies"][extra]) for extra in extras)
    )
    libraries, providers = imported_by(folder) - own, packages_distributions()
    assert "pyarrow" in libraries
    assert {module for module in libraries if not names(providers.get(module, [])) & declared} == set()

"""What tests take from the machine: its environment, and programs that `make test` does not install."""

import os
import shutil

import pytest


def plain_environment():
    """Without the settings of a Tidemark that the user runs."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TIDEMARK_")}


def need(program):
    """The program's path. Without it the test is skipped, except in CI, where `.ci/run` installs it."""
    if path := shutil.which(program):
        return path
    reason = f"{program} is not on PATH: `.ci/run` names the package that has it"
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)

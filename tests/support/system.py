"""Programs that come from the system's packages, which `make test` does not install."""

import os
import shutil

import pytest


def need(program):
    """The program's path. Without it the test is skipped, except in CI, where `.ci/run` installs it."""
    if path := shutil.which(program):
        return path
    reason = f"{program} is not on PATH: `.ci/run` names the package that has it"
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)

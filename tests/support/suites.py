"""Gives every test one of three marks, by its folder and its fixtures, so that none falls between suites."""

from pathlib import Path

import pytest

SUITES = {
    "quick": "needs no server; `make check` runs it",
    "engines": "needs Kafka or ClickHouse; `make test` runs it",
    "faults": "of faults, limits, the package or the console; `make faults` runs it",
}
_TESTS = Path(__file__).parents[1]
_FAULT_PATHS = ("faults", "limits", "console", "operations/test_package.py")
# These start servers of their own, so no fixture tells of them.
_ENGINE_PATHS = ("local/test_clickhouse_storage.py", "local/test_kafka.py", "local/test_up.py")
_SERVER_FIXTURES = {"kafka_server", "clickhouse_server"}


def suite_of(item):
    """A mark that the test carries itself comes first."""
    if marked := next((mark.name for mark in item.iter_markers() if mark.name in SUITES), None):
        return marked
    if _is_in(item, _FAULT_PATHS):
        return "faults"
    if _is_in(item, _ENGINE_PATHS) or _SERVER_FIXTURES & set(item.fixturenames):
        return "engines"
    return "quick"


def _is_in(item, paths):
    return any(item.path.is_relative_to(_TESTS / path) for path in paths)


def pytest_configure(config):
    for name, meaning in SUITES.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by mark.
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(suite_of(item))

"""In these pages, a block marked `sh` runs on a local stack. One marked `bash` needs more than that."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pipeline.clock import now_ms
from pipeline.store.analysts import VIEWS
from tests.operations.reference import PAGES, ROOT

HOUR_MS = 3_600_000


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def filled(stack):
    last_hour_ms = (now_ms() // HOUR_MS - 1) * HOUR_MS
    with stack.producer() as producer:
        producer.send("pump-7", {"energy": 100, "temperature": 10, "flow": 1}, last_hour_ms - HOUR_MS)
        producer.send("pump-7", {"energy": 130}, last_hour_ms)
        producer.send("pump-7", {"temperature": 30, "flow": 2, "state": "on"})
        producer.send("pump-7", {"firmware": "1.2"}, kind="attributes")
        producer.send("pump-8", {"flow": 1}, ts=1_700_000_000)
    stack.drain()
    return stack


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_generated_pages_are_current(path):
    assert path.read_text() == PAGES[path](), "run `make docs`"


def test_every_recipe_gives_its_answer(filled):
    answers = [filled.rows(recipe) for recipe in blocks("sql", "sql")]
    assert all(answers)
    columns = {}
    for rows in answers:
        columns |= {name: [row[name] for row in rows] for name in rows[0]}
    expected = {
        "state": ["on"],
        "temperature": [30],
        "mean": [10, 30],
        "used": [None, 30],
        "p95": [2],
        "firmware": ["1.2"],
        "connected": [1],
        "total_points": [7],
        "reason": ["timestamp_too_small"],
    }
    assert {name: columns[name] for name in expected} == expected
    assert (min(columns["low"]), max(columns["high"]), len(columns["since"])) == (10, 30, 2)


def test_the_views_have_the_listed_columns(stack):
    listed = dict(re.findall(r"^\| `(\w+)` \| `(.*?)` \|", page("sql"), re.MULTILINE))
    assert listed == {
        view: ", ".join(row["name"] for row in stack.rows(f"DESCRIBE {view}")) for view in VIEWS
    }


@pytest.mark.parametrize("name", ["sql", "operations"])
def test_the_commands_run(filled, name, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-exc", "".join(blocks(name, "sh"))],
        env=filled.environment() | {"PATH": path},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout


def test_every_alert_is_listed():
    (group,) = yaml.safe_load((ROOT / "infra/prometheus/alerts.yml").read_text())["groups"]
    assert re.findall(r"^\| `(Tidemark\w+)`", page("operations"), re.MULTILINE) == [
        rule["alert"] for rule in group["rules"]
    ]

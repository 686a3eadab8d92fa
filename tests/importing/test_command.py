"""`tidemark import`, on real Kafka, ClickHouse and workers."""

import csv
import json
import signal
import subprocess
import sys
from itertools import product

import pytest

from pipeline.clock import DAY_MS, now_ms
from pipeline.control.events import CreateOrg, Org
from pipeline.errors import Refused
from pipeline.local.ports import free_port
from tests.importing.reading import read
from tests.support.system import plain_environment

START = now_ms() // 1000 * 1000 - DAY_MS


def write_table(path, rows, start=START, step_ms=1000):
    path.write_text("ts,v\n" + "".join(f"{start + n * step_ms},{n}.5\n" for n in range(rows)))
    return path


def totals(stack, view, device):
    sql = f"SELECT sum(count) AS points, sum(sum) AS total FROM {view} WHERE device = {{device:String}}"
    return tuple(stack.rows(sql, device=device)[0].values())


def outcome(done):
    result = json.loads(done.stdout)
    return tuple(result[name] for name in ("stored_records", "duplicates", "skipped", "refused"))


@pytest.mark.parametrize(("device", "days_before"), [("recent", 0), ("years old", 3000)])
def test_a_second_import_changes_nothing(stack, tmp_path, device, days_before):
    path = write_table(tmp_path / "a.csv", 20_000, START - days_before * DAY_MS)
    first = stack.run("import", path, "--device", device)
    assert first.returncode == 0, first.stderr
    assert first.stdout.index("epoch milliseconds") < first.stdout.index("Stored 20,000 records")
    assert totals(stack, "rollup_1h", device) == totals(stack, "rollup_1d", device) == (20_000, 2e8)

    second = stack.run("import", path, "--device", device, "--json")
    assert (second.returncode, outcome(second)) == (0, (0, 20_000, 0, 0))
    assert totals(stack, "rollup_1h", device) == totals(stack, "rollup_1d", device) == (20_000, 2e8)


def test_types_reach_the_store_from_standard_input(stack):
    values = {"ts": "007", "on": True, "id": 2**60 + 1, "j": {"a": [1]}, "n": 1.5, "gone": None}
    line = json.dumps({"device": "hall/3", "ts": START, "values": values})
    done = stack.run("import", "-", "--json", stdin=line)
    assert (done.returncode, outcome(done)) == (0, (1, 0, 1, 0))
    latest = stack.rows("SELECT key, json FROM latest WHERE device = 'hall/3'")
    assert {row["key"]: json.loads(row["json"]) for row in latest} | {"gone": None} == values


def test_refused_rows_are_listed_and_the_rest_is_stored(stack, tmp_path):
    stack.control.submit(CreateOrg(Org("month", retention_days=30)))
    text = f"ts,v\n{START},1\n{START - 40 * DAY_MS},2\nsoon,3\n"
    listing = tmp_path / "refused.csv"
    done = stack.run("import", "-", "--device", "partly", "--org", "month", "--refused", listing, stdin=text)
    assert done.returncode == 1
    assert "line 3: older than the plan's 30 days" in done.stdout
    assert "Stored 1 record with 1 point; 0 duplicates, 0 values skipped, 2 rows refused." in done.stdout
    rows = list(csv.reader(listing.read_text().splitlines()))
    assert [row[:2] for row in rows] == [["line", "reason"], ["3", "too_old"], ["4", "invalid"]]
    assert totals(stack, "rollup_1d", "partly") == (1, 1)


@pytest.mark.parametrize(
    ("text", "arguments", "status", "said"),
    [
        (f"ts,v\n{START},1\n", ["--dry-run"], 0, "would send 1 record"),
        (f"ts,v\n{START},1\n", ["--org", "nobody"], 2, "there is no organisation 'nobody'"),
        ("ts,v\n01/02/2024,1\n", [], 2, "--time-format"),
        ("ts,v\n2999-01-01,1\n", [], 2, "nothing was sent"),
    ],
    ids=["dry run", "unknown organisation", "ambiguous date", "future date"],
)
def test_nothing_is_sent(stack, text, arguments, status, said):
    before = stack.topics.end_offsets("messages", range(4))
    done = stack.run("import", "-", "--device", "never", *arguments, stdin=text)
    assert done.returncode == status
    assert said in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert stack.topics.end_offsets("messages", range(4)) == before


def test_without_a_worker_it_says_so_and_can_be_interrupted_and_run_again(deployment, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    part, whole = write_table(tmp_path / "part.csv", 7_000), write_table(tmp_path / "whole.csv", 20_000)
    command = [sys.executable, "-m", "pipeline", "import", part, "--device", "d"]
    environment = deployment.environment() | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as waiting:
        try:
            assert "Waiting for a worker" in waiting.stderr.readline()
        finally:
            waiting.send_signal(signal.SIGTERM)
        assert "Run the import again" in waiting.stderr.read()
    assert waiting.returncode == 130
    assert not list(scratch.iterdir())

    # Kafka now has the file's first part, as after an import that was cut short.
    deployment.start_worker()
    done = deployment.run("import", whole, "--device", "d", "--json")
    assert (done.returncode, outcome(done)) == (0, (13_000, 7_000, 0, 0))
    assert totals(deployment, "rollup_1d", "d") == (20_000, 2e8)


def test_a_dry_run_needs_no_store(tmp_path):
    environment = plain_environment()
    environment |= {"TIDEMARK_DATA": str(tmp_path), "PYTHONIOENCODING": "ascii"}
    (path := tmp_path / "a.csv").write_text("time,sıcaklık\n2024-03-01 10:00,1\n", "utf-8")
    command = [sys.executable, "-m", "pipeline", "import", path, "--device", "d", "--dry-run"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "UTC is assumed" in done.stdout
    assert "retention is not checked" in done.stdout


def test_a_store_that_is_down_means_nothing_sent(deployment):
    nowhere = f"http://user:password@127.0.0.1:{free_port()}/none"
    done = deployment.run("import", "-", "--device", "d", stdin=f"ts,v\n{START},1\n", clickhouse=nowhere)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "nothing was sent" in done.stderr


def test_an_export_of_rollups_is_refused_at_every_level_and_in_every_format(stack, api, tmp_path):
    stack.send([("rolled up", START, {"v": 1.5})])
    for level, form in product(["minute", "hour", "day"], ["csv", "jsonl", "parquet"]):
        query = {"device": "rolled up", "resolution": level, "format": form}
        path = tmp_path / f"{level}.{form}"
        path.write_bytes(api.get("/orgs/default/history", params=query).raise_for_status().content)
        with pytest.raises(Refused, match="export of rollups"):
            read(path)
        assert read(path, key_column="key", value_column="avg").values == [{"v": 1.5}]

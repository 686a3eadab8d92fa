"""Choosing a format, wrong requests, and streams that fail half way."""

import io
import signal
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.clock import now_ms
from tests.support.api import client_of, new_key, new_org
from tests.support.deployment import Deployment, eventually

ORG, PUMP = "/orgs/default/history", "/orgs/default/devices/pump/history"
EXPORTING = "query LIKE '%FORMAT Arrow' || 'Stream%' AND current_database = currentDatabase()"
START_SECONDS = now_ms() // 1000 - 86_400


def fill(stack, orgs=("default",), count=60_000, text="hex(randomString(1000))"):
    """By default, far more than the sockets between ClickHouse and a reader hold."""
    stack.store.execute("TRUNCATE TABLE raw_records")
    stack.store.execute(f"""
        INSERT INTO raw_records (org, device, ts, encoded_other_keys, other_values)
        SELECT arrayJoin({list(orgs)}), 'pump', {START_SECONDS} + number, 'text\\n', [concat('"', {text},
            '"')]
        FROM numbers({count})
    """)


@pytest.fixture(scope="module")
def stack(kafka_server, clickhouse_server, tmp_path_factory):
    with Deployment(kafka_server, clickhouse_server, tmp_path_factory.mktemp("stack")) as deployment:
        fill(deployment)
        yield deployment


@pytest.fixture(scope="module", autouse=True)
def pump(api):
    api.put("/orgs/default/devices/pump", json={"profile": "pumps"}).raise_for_status()


def exporting(stack):
    return stack.rows(f"SELECT query_id FROM system.processes WHERE {EXPORTING}")


def cancel(stack):
    assert exporting(stack)
    stack.store.execute(f"KILL QUERY WHERE {EXPORTING} ASYNC")


@pytest.mark.parametrize("path", [ORG, PUMP])
@pytest.mark.parametrize(
    ("accept", "chosen", "answered"),
    [
        ("text/csv", None, "text/csv; charset=utf-8"),
        ("application/json;q=0.5, Application/X-NDJSON", None, "application/x-ndjson"),
        ("text/csv;q=0.2,application/vnd.apache.parquet, a;q=b", None, "application/vnd.apache.parquet"),
        ("text/csv", "jsonl", "application/x-ndjson"),
    ],
)
def test_the_format_comes_from_the_query_or_from_accept(api, path, accept, chosen, answered):
    query = {"resolution": "day"} | ({"format": chosen} if chosen else {})
    answer = api.get(path, params=query, headers={"Accept": accept})
    assert (answer.status_code, answer.headers["content-type"]) == (200, answered)
    assert answer.headers["tidemark-resolution"] == "day"
    assert answer.headers["content-disposition"].startswith("attachment")


def test_a_device_answers_json_unless_a_file_is_preferred(api):
    for accept in ("*/*", "application/json, text/csv;q=0.9", "text/csv;q=0", "application/json;q=0.9, */*"):
        assert api.get(PUMP, params={"resolution": "day"}, headers={"Accept": accept}).json()["rows"] == []


@pytest.mark.parametrize("path", [ORG, PUMP])
@pytest.mark.parametrize(
    ("query", "cause"), [("format=xlsx", "`format`"), ("format=csv&from=2&to=1", "`from`")]
)
def test_a_wrong_request_gets_an_error_and_no_file(api, path, query, cause):
    answer = api.get(f"{path}?{query}")
    assert answer.status_code == 400
    assert cause in answer.json()["error"]["message"]


def test_a_file_is_of_a_known_device_and_a_stored_level(api):
    assert api.get("/orgs/default/devices/nobody/history?format=csv").status_code == 404
    assert "`interval`" in api.get(f"{PUMP}?format=csv&interval=15m").json()["error"]["message"]


def test_only_a_reader_of_the_organisation_may_export(stack, api):
    def status(org, scope):
        with client_of(stack.server, new_key(api, org, scope)) as client:
            return client.get(ORG, params={"resolution": "day"}).status_code

    assert [status("default", "read"), status("default", "write"), status(new_org(api), "read")] == [
        200,
        403,
        403,
    ]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_a_stream_that_fails_half_way_does_not_look_complete(stack, api, kind):
    received = io.BytesIO()
    with api.stream("GET", ORG, params={"format": kind}) as answer:
        assert answer.status_code == 200
        cancel(stack)
        with pytest.raises(httpx.RemoteProtocolError):
            received.writelines(answer.iter_bytes())
    assert b"Exception" not in received.getvalue()
    if kind == "parquet":
        with pytest.raises(pa.ArrowInvalid):
            pq.read_table(received)


def test_a_file_of_many_batches_is_whole(api):
    file = pq.ParquetFile(io.BytesIO(api.get(ORG, params={"format": "parquet"}).content))
    assert file.num_row_groups > 1
    seconds = file.read()["ts"].cast(pa.int64()).to_numpy() // 1000
    assert seconds.tolist() == list(range(START_SECONDS, START_SECONDS + 60_000))


def test_wide_rows_are_read_in_batches_of_bounded_size(stack, api):
    fill(stack, count=80, text="repeat(toString(number % 10), 500000)")
    try:
        file = pq.ParquetFile(io.BytesIO(api.get(ORG, params={"format": "parquet"}).content))
    finally:
        fill(stack)
    rows = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
    assert (sum(rows), max(rows) * 500_000 < 17 << 20) == (80, True), rows


def test_a_reader_that_leaves_ends_its_query(stack, api):
    with api.stream("GET", ORG):
        assert exporting(stack)
    eventually(lambda: not exporting(stack), 20)


def test_exports_past_an_organisations_share_are_refused_until_one_ends(stack, api):
    orgs = ["default", *(new_org(api) for _ in range(4))]
    fill(stack, orgs)
    paths = [f"/orgs/{org}/history" for org in orgs]

    def refusal(path):
        answer = api.get(path, params={"resolution": "day"})
        assert (answer.status_code, int(answer.headers["retry-after"]) > 0) == (503, True)
        return answer.json()["error"]["message"]

    with ExitStack() as readers:
        readers.callback(fill, stack)
        for org, path, share in zip(orgs, paths, (4, 2, 1, 1, 0), strict=True):
            for _ in range(share):
                assert readers.enter_context(api.stream("GET", path)).status_code == 200
            assert f"{org!r} has its share of this server's exports ({share} of 8" in refusal(path)
        assert api.get(PUMP, params={"resolution": "day"}).status_code == 200
    eventually(lambda: not exporting(stack), 20)
    eventually(lambda: api.get(paths[0], params={"resolution": "day"}).status_code == 200)


def test_a_failed_command_says_so_and_leaves_the_old_file(stack, api, tmp_path):
    path = tmp_path / "all.jsonl"
    path.write_text("before")
    command = [sys.executable, "-m", "pipeline", "export", path]
    with subprocess.Popen(command, env=stack.environment(), stderr=subprocess.PIPE, text=True) as process:
        while not list(tmp_path.glob("*.partial")):  # No pause, since the export is short.
            assert process.poll() is None
        process.send_signal(signal.SIGSTOP)
        try:
            cancel(stack)
        finally:
            process.send_signal(signal.SIGCONT)
        assert "the export was cut short" in process.stderr.read()
    assert process.returncode == 1
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "before")]


def test_the_command_writes_to_standard_output_or_names_what_is_wrong(stack, api, tmp_path):
    export = partial(stack.run, "export", "--resolution", "hour", "--from", "-6h")
    assert export("--device", "pump").stdout == "device,ts,key,sum,count,min,max,last,avg\n"
    for arguments, status, cause in (
        ([tmp_path / "all.xlsx"], 2, "give --format"),
        ([tmp_path / "all.csv", "--org", "nobody"], 2, "nobody"),
        ([tmp_path / "missing" / "all.csv"], 1, "cannot write"),
    ):
        done = export(*arguments)
        assert (done.returncode, cause in done.stderr) == (status, True), done.stderr
    assert not list(tmp_path.iterdir())

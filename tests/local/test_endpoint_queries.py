import io
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import clickhouse_connect
import httpx
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError, StreamFailureError
from clickhouse_connect.driver.external import ExternalData

from tests.support.deployment import eventually
from tests.support.system import need

AWKWARD = [
    "",
    "it's",
    'a"b',
    "back\\slash",
    "\\N",
    "tab\tline\n",
    "a+b&c=%20",
    "sıcaklık 🌡",
    "{x:Int8}",
    "\0",
]


def code(response):
    return int(response.headers.get("X-ClickHouse-Exception-Code", 0))


def test_each_way_to_give_the_password(clickhouse_server):
    url, password = f"http://127.0.0.1:{clickhouse_server.port}", clickhouse_server.password
    with httpx.Client(base_url=url, trust_env=False) as http:
        assert http.get("/ping").text == "Ok.\n"
        assert code(http.post("/", content="SELECT 1")) == 516
        for user, given, expected in [("default", password, 0), ("default", "ı", 516), ("x", password, 516)]:
            headers = {"X-ClickHouse-User": user, "X-ClickHouse-Key": given.encode()}
            for way in (
                {"auth": (user, given)},
                {"headers": headers},
                {"params": {"user": user, "password": given}},
            ):
                assert code(http.post("/", content="SELECT 1", **way)) == expected


def test_password_is_on_no_command_line_and_in_no_log(clickhouse_server, http):
    password = clickhouse_server.password
    assert code(http.get("/", params={"password": password, "query": "SELECT nothing"})) == 47
    assert http.get("/", headers={"X-ClickHouse-Key": password + "x" * 10_000}).status_code == 400
    http.get("/", params={"query": "SELECT sleep(0.2)"})
    assert password not in " ".join(psutil.Process(clickhouse_server.pid).cmdline())
    assert password not in clickhouse_server.log.read_text()


def test_curl(clickhouse_server, database, client):
    def curl(body):
        url = f"{clickhouse_server.url_for('')}?database={database}"
        command = [need("curl"), "--silent", "--fail", "--noproxy", "*", "--data-binary", "@-", url]
        return subprocess.run(command, input=body, capture_output=True, check=True).stdout

    curl(b"INSERT INTO t FORMAT CSV\n" + b"1,a\n" * 500_000)
    assert curl(b"SELECT s, count() FROM t GROUP BY s") == b"a\t500000\n"


@pytest.mark.parametrize("in_form", [False, True])
def test_parameters_stay_text(clickhouse_server, in_form):
    url = clickhouse_server.url_for("default")
    with clickhouse_connect.get_client(dsn=url, form_encode_query_params=in_form) as client:
        for text in AWKWARD:
            parameters = {"one": text, "all": AWKWARD}
            row = client.query("SELECT {one:String}, {all:Array(String)}", parameters).first_row
            assert row == (text, AWKWARD)
        assert client.query("SELECT length({n:Array(Int64)})", {"n": list(range(15_000))}).first_row == (
            15_000,
        )


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 1, 'a';", '1,"a"\n'),
        ("SELECT 1 -- FORMAT JSON", "1\n"),
        ("SELECT 'FORMAT JSON', $$it's$$ FORMAT TSVRaw ; ", "FORMAT JSON\tit's\n"),
        ("SELECT 1 AS format ORDER BY format DESC", "1\n"),
        ("SELECT 1, 2 SETTINGS max_threads = 1 FORMAT TSV", "1\t2\n"),
        ("SELECT 1, 2 format tsv SETTINGS max_threads = 1", "1\t2\n"),
        ("(SELECT 1) UNION ALL (SELECT 1)", "1\n1\n"),
        ("SELECT n FROM t FORMAT CSVWithNames", '"n"\n'),
        ("SHOW TABLES", '"t"\n'),
        ("EXISTS TABLE t", "1\n"),
        ("SELECT timezone()", '"UTC"\n'),
    ],
)
def test_format_is_the_query_s_own_or_else_the_default(http, sql, expected):
    assert http.post("/", params={"default_format": "CSV"}, content=sql).text == expected


def test_result_of_many_blocks_is_one_document(client):
    sql, count = "SELECT number FROM numbers(300000)", 300_000
    assert len(json.loads(client.raw_query(sql, fmt="JSON"))["data"]) == count
    assert pq.read_table(io.BytesIO(client.raw_query(sql, fmt="Parquet"))).num_rows == count
    assert pa.ipc.open_stream(client.raw_stream(sql, fmt="ArrowStream")).read_all().num_rows == count
    assert client.query_arrow(sql).num_rows == count


def test_times_are_utc(client):
    assert client.query("SELECT toDateTime(0)").first_row == (datetime.fromisoformat("1970-01-01"),)


@pytest.mark.parametrize(
    ("sql", "settings", "expected"),
    [
        ("SELEC 1", {}, 62),
        ("", {}, 62),
        ("SELECT 1 FORMAT Nope", {}, 73),
        ("SELECT 1; DROP TABLE t", {}, 62),
        ("SET max_threads = 1", {}, 48),
        ("SELECT * FROM missing", {}, 60),
        ("SELECT 1", {"database": "miss`ing"}, 81),
        ("SELECT 1", {"no_such_setting": 1}, 115),
        ("SELECT {x:Int8}", {}, 456),
        ("INSERT INTO t FORMAT CSV 1,a", {"readonly": 1}, 164),
        ("DROP TABLE t", {"readonly": 2}, 164),
        ("SELECT 1 SETTINGS max_threads = 1", {"readonly": 1}, 164),
        ("SELECT 1 SETTINGS max_threads = 1", {"readonly": 2}, 0),
        ("INSERT INTO t SETTINGS readonly = 0 VALUES (1, '')", {"readonly": 2}, 164),
        ("SELECT sum(number) FROM numbers(1e11)", {"max_execution_time": 0.2}, 159),
        ("SELECT * FROM numbers(100)", {"max_result_rows": 10, "readonly": 1}, 396),
    ],
)
def test_error_codes(http, sql, settings, expected):
    response = http.post("/", params=settings, content=sql)
    assert (code(response), response.is_success) == (expected, expected == 0), response.text


@pytest.mark.parametrize("settings", [{}, {"readonly": 0}])
def test_get_is_read_only(http, settings):
    assert http.get("/", params={"query": "SELECT count() FROM t", **settings}).text == "0\n"
    assert code(http.get("/", params={"query": "DROP TABLE t", **settings})) == 164


@pytest.mark.parametrize("query", ["SELECT 1", "SHOW TABLES", "EXPLAIN SELECT 1"])
def test_no_query_writes_its_result_to_a_file(http, tmp_path, query):
    assert code(http.post("/?readonly=1", content=f"{query} into /**/ outfile '{tmp_path}/result'")) == 358
    assert not list(tmp_path.iterdir())


def test_settings_and_parameters_never_reach_another_request(http):
    def ask(n):
        own = {"max_block_size": n, "readonly": 1, "param_n": n} if n % 2 else {}
        sql = "SELECT getSetting('max_block_size'), getSetting('readonly')"
        return http.post("/", params=own, content=sql).text

    default = ask(0)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(200))) == [f"{n}\t1\n" if n % 2 else default for n in range(200)]
    assert code(http.post("/", content="SELECT {n:Int64}")) == 456


def test_queries_run_at_once_and_can_be_killed(client, http):
    slow = "SELECT sum(sleep(0.1)) FROM numbers(300) SETTINGS max_block_size = 1"
    mine = "Settings['log_comment'] = 'slow'"
    with ThreadPoolExecutor(6) as threads:
        answers = [threads.submit(http.post, "/?log_comment=slow", content=slow) for _ in range(6)]
        eventually(lambda: client.command(f"SELECT count() FROM system.processes WHERE {mine}") == 6)
        client.command(f"KILL QUERY WHERE {mine} SYNC")
    assert [code(answer.result()) for answer in answers] == [394] * 6


def test_external_tables_last_for_one_query(client):
    external = ExternalData(file_name="a", data=b"1,x\n2,y\n", fmt="CSV", structure="n Int64, s String")
    external.add_file(file_name="b", data=b"2\n", structure="n Int64")
    sql = "SELECT s FROM a WHERE n IN b"
    assert client.query(sql, external_data=external, settings={"readonly": 1}).result_rows == [("y",)]
    with pytest.raises(DatabaseError, match="UNKNOWN_TABLE"):
        client.query(sql)


def test_large_result_streams_in_flat_memory_and_stops_with_its_reader(clickhouse_server, client, http):
    server = psutil.Process(clickhouse_server.pid)
    before, received = server.memory_info().rss, 0
    endless = "SELECT number FROM system.numbers FORMAT RowBinary"
    with http.stream("POST", "/?log_comment=endless&max_execution_time=120", content=endless) as response:
        for chunk in response.iter_raw():
            if (received := received + len(chunk)) > 600 * 2**20:
                assert client.command("SELECT sleep(1)") == 0
                assert server.memory_info().rss - before < 150 * 2**20
                break
    assert received > 600 * 2**20
    running = "SELECT count() FROM system.processes WHERE Settings['log_comment'] = 'endless'"
    eventually(lambda: not client.command(running), seconds=20)


def test_late_failure_never_looks_like_a_whole_result(client, http):
    sql = "SELECT number, throwIf(number = 3000000, 'too far') FROM numbers(4000000)"
    with pytest.raises(httpx.RemoteProtocolError):
        http.post("/", content=sql)
    assert code(http.post("/?wait_end_of_query=1", content=sql)) == 395
    with pytest.raises(StreamFailureError, match="too far"):
        client.query_np(sql, settings={"wait_end_of_query": 0})

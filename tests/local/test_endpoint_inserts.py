import gzip
import socket
import zlib

import clickhouse_connect
import numpy as np
import pyarrow as pa
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError

from tests.support.deployment import eventually

ROWS = [(1, "a\n\nb; FORMAT CSV"), (2, "sıcaklık")]
ONE_PART = dict.fromkeys(("max_insert_block_size", "min_insert_block_size_rows"), 10**8) | {
    "min_insert_block_size_bytes": 10**10
}
GUARDED = """
    INSERT INTO t SELECT n + {add:Int64}, s FROM input($$n Int64, s String$$)
    WHERE NOT throwIf((SELECT count() FROM t) > 0, 'fenced') FORMAT ArrowStream"""


def arrow(table, new_writer=pa.ipc.new_stream):
    sink = pa.BufferOutputStream()
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=100_000)
    return sink.getvalue().to_pybytes()


def table_of(rows):
    return pa.table(list(zip(*rows, strict=True)), names=["n", "s"])


def stored(client):
    return client.query("SELECT n, s FROM t ORDER BY n").result_rows


@pytest.mark.parametrize("compress", [False, "lz4", "zstd", "gzip"])
def test_native_insert_of_many_blocks(clickhouse_server, database, client, compress):
    rows = [(n, f"text {n}") for n in range(200_000)]
    with clickhouse_connect.get_client(dsn=clickhouse_server.url_for(database), compress=compress) as other:
        assert other.insert("t", rows).written_rows == len(rows)
        assert stored(other) == rows


@pytest.mark.parametrize(("name", "writer"), [("Arrow", pa.ipc.new_file), ("ArrowStream", pa.ipc.new_stream)])
@pytest.mark.parametrize("wrap", [bytes, lambda body: iter([body])], ids=["in the body", "in the URL"])
def test_raw_insert_with_the_statement(client, name, writer, wrap):
    client.raw_insert("t", ["n", "s"], wrap(arrow(table_of(ROWS), writer)), fmt=name)
    assert stored(client) == ROWS


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("INSERT INTO t VALUES (1, 'FORMAT CSV'), (2, ';')", [(1, "FORMAT CSV"), (2, ";")]),
        ("INSERT INTO t FORMAT Values (1, 'a')", [(1, "a")]),
        ("/* FORMAT TSV */ insert into `t` (s, n) -- it's\n format CSV\r\na,1", [(1, "a")]),
        ("INSERT INTO t (s) FORMAT TSV\n\n a\n", [(0, ""), (0, " a")]),
        ("INSERT INTO t SETTINGS format_csv_delimiter = '|' FORMAT CSV 1|a", [(1, "a")]),
        ('INSERT INTO TABLE t FORMAT JSONEachRow {"n": 1}\n\n{"n": 2}', [(1, ""), (2, "")]),
        ("INSERT INTO t SELECT 1, 'a' AS format FORMAT Native", [(1, "a")]),
        (
            "INSERT INTO t WITH 2 AS k SELECT k * x, '' FROM (SELECT * FROM input('x Int8')) FORMAT TSV 4",
            [(8, "")],
        ),
        ("INSERT INTO t FORMAT TSV", []),
    ],
)
def test_statement_is_told_from_its_data(client, http, body, expected):
    response = http.post("/", content=body)
    assert response.status_code == 200, response.text
    assert sorted(stored(client)) == expected


def test_large_guarded_insert_makes_one_part_in_the_table_and_its_view(client):
    client.command("CREATE TABLE copy AS t")
    client.command("CREATE MATERIALIZED VIEW fill TO copy AS SELECT * FROM t")
    numbers = pa.array(np.arange(2_000_000))
    body = arrow(pa.table({"n": numbers, "s": numbers.cast(pa.string())}))
    assert len(body) > 30_000_000

    client.command(GUARDED, parameters={"add": 1}, data=body, settings=ONE_PART)
    with pytest.raises(DatabaseError, match="fenced"):
        client.command(GUARDED, parameters={"add": 1}, data=body, settings=ONE_PART)

    assert client.command("SELECT sum(n) FROM copy") == 2_000_000 * 2_000_001 // 2
    parts = client.query("SELECT name, rows FROM system.parts WHERE database = currentDatabase()")
    assert parts.result_rows == [("all_1_1_0", 2_000_000)] * 2


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_body_counts_only_when_whole(client, http, encoding, pack):
    body = pack(b"INSERT INTO t FORMAT CSV\n" + b"1,a\n" * 1000)
    cut = http.post("/", content=body[:-6], headers={"Content-Encoding": encoding})
    assert cut.headers["X-ClickHouse-Exception-Code"] == "271"
    http.post("/", content=body, headers={"Content-Encoding": encoding}).raise_for_status()
    assert client.command("SELECT count() FROM t") == 1000


def send_raw(server, database, framing, body):
    connection = socket.create_connection(("127.0.0.1", server.port))
    head = f"POST /?database={database}&query_id={database} HTTP/1.1\r\nHost: localhost\r\n"
    connection.sendall(f"{head}X-ClickHouse-Key: {server.password}\r\n{framing}\r\n\r\n".encode() + body)
    return connection


@pytest.mark.parametrize("chunked", [False, True])
def test_cut_off_upload_inserts_nothing(clickhouse_server, database, client, chunked):
    body = b"INSERT INTO t FORMAT CSV\n" + b"1,a\n" * 2_000_000
    framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body) + 4}"
    sent = b"%x\r\n%s\r\n" % (len(body), body) if chunked else body
    with send_raw(clickhouse_server, database, framing, sent) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert b"200 OK" not in connection.recv(100)
    client.command("SELECT sleep(1)")
    assert stored(client) == []


def test_insert_is_visible_while_it_runs_and_outlives_its_client(clickhouse_server, database, client):
    body = b"INSERT INTO t SELECT n + sleep(2), 'late' FROM input('n Int64') FORMAT CSV 7"
    running = f"SELECT count() FROM system.processes WHERE Settings['log_comment'] = '{database}'"
    running += " AND current_database = currentDatabase()"
    with send_raw(clickhouse_server, database, f"Content-Length: {len(body)}", body):
        eventually(lambda: client.command(running))
    with pytest.raises(DatabaseError, match="QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING"):
        client.command("SELECT 1", settings={"query_id": database})
    eventually(lambda: not client.command(running))
    assert stored(client) == [(7, "late")]


def test_bad_data_is_named_even_when_binary(client, http):
    response = http.post("/", content=b"INSERT INTO t FORMAT JSONEachRow \xff\xfe")
    assert response.status_code >= 400
    assert "Cannot parse" in response.text
    assert stored(client) == []


@pytest.mark.parametrize("source", ["", "SELECT * FROM input('n Int64, s String')"])
def test_unreadable_data_is_never_reported_as_stored(client, http, source):
    whole = arrow(table_of(ROWS))
    for body in [b"\n" + whole, whole[:-20]] * 20:
        response = http.post(
            "/", params={"query": f"INSERT INTO t {source} FORMAT ArrowStream"}, content=body
        )
        assert "X-ClickHouse-Exception-Code" in response.headers
    assert stored(client) == []


def test_each_upload_is_counted_afresh(client, http):
    for count in range(1, 6):
        http.post(
            "/", content="INSERT INTO t SELECT count(), '' FROM input('x Int8') FORMAT CSV\n" + "1\n" * count
        )
    assert [n for n, _ in stored(client)] == [1, 2, 3, 4, 5]

"""One organisation takes all that it may of an API process, and another goes on working."""

import signal
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from pipeline.broker.topics import MESSAGES
from pipeline.clock import now_ms
from pipeline.local.ports import HOST, free_port
from tests.support.api import client_of, device_path, new_org, ok
from tests.support.deployment import eventually

# The real server, with limits that a test can reach cheaply.
SMALL_SERVER = """
import runpy
from pipeline.api import resources
resources.MAX_COMMIT_WAITERS, resources.MAX_BODY_BYTES, resources.MAX_UNSENT_BYTES = 4, 2 << 20, 30 << 20
runpy.run_module("pipeline", run_name="__main__")
"""


@pytest.fixture(scope="module")
def server(stack):
    port = free_port()
    service = stack.start(["-c", SMALL_SERVER, "serve", "--port", str(port)], port)
    yield service
    service.stop()


@pytest.fixture
def api(stack, server):
    with client_of(server, stack.variables["api_key"]) as client:
        yield client


@pytest.fixture
def begin(stack, server):
    """Sends a request, or the start of one, and reads nothing."""
    with ExitStack() as connections:

        def begun(method, path, body=b"", missing_bytes=0):
            connection = connections.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.connect((HOST, urlsplit(server.url).port))
            head = (
                f"{method} /api/v1{path} HTTP/1.1\r\nHost: test\r\n"
                f"Authorization: Bearer {stack.variables['api_key']}\r\n"
                f"Content-Length: {len(body) + missing_bytes}\r\n\r\n"
            )
            connection.sendall(head.encode() + body)
            return connection

        yield begun


def is_refused(answer, what):
    return answer.status_code == 503 and f"share of this server's {what}" in answer.json()["error"]["message"]


def test_unfinished_uploads_use_only_their_organisations_memory(api, server, begin):
    greedy, other = (f"{device_path(new_org(api), 'd')}/telemetry" for _ in range(2))
    # Four fit into the share and a fifth does not, whether the server reads one whole or in pieces.
    body, uploads = b" " * 230_000 + b"{}", []
    while not is_refused(api.post(greedy, content=body), "bytes of request bodies"):
        assert len(uploads) < 10, "these alone would take all of the server's bytes"
        uploads.append(begin("POST", greedy, body, missing_bytes=1))
        ok(api.get("/orgs"))  # Lets the server read it, or the next post could take the room first.
    ok(api.post(other, content=body), 202)
    assert server.metric("tidemark_share_refusals_total", resource="bytes of request bodies") >= 1
    for upload in uploads:
        upload.close()
    eventually(lambda: api.post(greedy, content=body).status_code == 202)


def test_requests_that_wait_for_a_commit_leave_places_for_others(stack, api, begin):
    greedy, other = (f"{device_path(new_org(api), 'd')}/telemetry" for _ in range(2))

    def in_kafka():
        return sum(stack.topics.end_offsets(MESSAGES, range(stack.settings.partitions)).values())

    before = in_kafka()
    stack.worker.process.send_signal(signal.SIGSTOP)
    try:
        waiting = [begin("POST", f"{path}?wait=true", b"{}") for path in (greedy, greedy)]
        eventually(lambda: in_kafka() == before + 2)
        assert is_refused(api.post(f"{greedy}?wait=true", json={}), "requests that wait for a commit")
        ok(api.post(greedy, json={}), 202)
        waiting.append(begin("POST", f"{other}?wait=true", b"{}"))
        eventually(lambda: in_kafka() == before + 4)
    finally:
        stack.worker.process.send_signal(signal.SIGCONT)
    assert [each.recv(12) for each in waiting] == [b"HTTP/1.1 200"] * 3
    assert in_kafka() == before + 4, "a refused request sent nothing"


def test_unread_answers_use_only_their_organisations_memory(stack, api, begin):
    orgs, now = (new_org(api), new_org(api)), now_ms()
    for org in orgs:  # 11.5 MB, which is more than sockets hold.
        stack.send(
            [("d", now, {f"k{part}.{at}": "x" * 60_000 for at in range(16)}) for part in range(12)], org
        )
    greedy, other = (f"{device_path(org, 'd')}/latest" for org in orgs)
    unread = begin("GET", greedy)
    assert unread.recv(12) == b"HTTP/1.1 200"
    assert is_refused(api.get(greedy), "bytes of unread answers")
    assert len(ok(api.get(other))) == 192
    assert len(ok(api.get(greedy, params={"key": "k0.0"}))) == 1
    unread.close()
    eventually(lambda: api.get(greedy).status_code == 200)


def test_slow_queries_take_only_their_organisations_threads(stack, api, begin):
    greedy, other = new_org(api), new_org(api)
    running = "query LIKE '%FROM us' || 'age%' AND current_database = currentDatabase()"
    stack.store.execute("RENAME TABLE usage TO quick_usage")
    stack.store.execute("""
        CREATE VIEW usage AS SELECT toString(number) AS org, today() AS day, 0 AS messages, 0 AS data_points
        FROM (SELECT number FROM numbers(150) WHERE NOT sleepEachRow(0.1) LIMIT 1000)
        SETTINGS max_block_size = 1
    """)

    def slow_queries():
        return len(stack.rows(f"SELECT 1 FROM system.processes WHERE {running}"))

    try:
        for _ in range(50):  # More than the process has threads.
            begin("GET", f"/orgs/{greedy}/usage")
        eventually(lambda: slow_queries() >= 8)
        assert ok(api.get(f"/orgs/{other}/devices"))["devices"] == []
        assert ok(api.get(f"/orgs/{greedy}/api-keys"))["api_keys"] == []  # So a key can be revoked.
        assert slow_queries() == 8
    finally:
        stack.store.execute("DROP VIEW usage")
        stack.store.execute("RENAME TABLE quick_usage TO usage")
        stack.store.execute(f"KILL QUERY WHERE {running} ASYNC")

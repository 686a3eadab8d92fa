import uuid

import clickhouse_connect
import httpx
import pytest


@pytest.fixture
def database(clickhouse_server):
    name = f"test_{uuid.uuid4().hex}"
    with clickhouse_connect.get_client(dsn=clickhouse_server.url_for("default")) as client:
        client.command(f"CREATE DATABASE {name}")
        yield name
        client.command(f"DROP DATABASE {name} SYNC")


@pytest.fixture
def client(clickhouse_server, database):
    """A client whose database has an empty table `t`."""
    url = clickhouse_server.url_for(database)
    with clickhouse_connect.get_client(dsn=url, autogenerate_session_id=False) as client:
        client.command("CREATE TABLE t (n Int64, s String) ENGINE = MergeTree ORDER BY n")
        yield client


@pytest.fixture
def http(clickhouse_server, database, client):
    """Plain HTTP to the same database."""
    with httpx.Client(
        base_url=f"http://127.0.0.1:{clickhouse_server.port}",
        auth=(clickhouse_server.user, clickhouse_server.password),
        headers={"X-ClickHouse-Database": database},
        timeout=60,
        trust_env=False,
    ) as http:
        yield http

"""One Kafka and one ClickHouse for the whole test run, each started when a test first asks for it."""

import shutil

import pytest

from pipeline.local.clickhouse import ClickHouseServer
from pipeline.local.kafka import KafkaServer


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
        yield server
    shutil.rmtree(server.folder / "data")


@pytest.fixture(scope="session")
def clickhouse_server(tmp_path_factory):
    with ClickHouseServer(tmp_path_factory.mktemp("clickhouse")) as server:
        yield server
    shutil.rmtree(server.folder / "data")

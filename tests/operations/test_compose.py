"""The Compose file's Kafka settings, on the local stack's Kafka, since the tests have no Docker."""

import re

import pytest
import yaml

from pipeline.broker.topics import Topics
from pipeline.local.kafka import KafkaServer
from pipeline.local.ports import HOST, free_port
from pipeline.settings import PREFIX, Settings
from tests.local.kafka_login import asks_for_the_password
from tests.operations.reference import ROOT


@pytest.mark.engines
def test_every_listener_asks_for_the_password_that_tidemark_is_given(tmp_path):
    text = (ROOT / "infra/compose.yaml").read_text().replace("${KAFKA_PASSWORD:?}", "secret")
    text = text.replace("://:", f"://{HOST}:").replace("kafka:9092", f"{HOST}:9092")
    ports = {port: free_port() for port in (9092, 9093, 19092)}
    services = yaml.safe_load(re.sub(r":(1?909[23])\b", lambda at: f":{ports[int(at[1])]}", text))["services"]
    properties = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): value
        for name, value in services["kafka"]["environment"].items()
    }
    given = {
        name.removeprefix(PREFIX).lower(): value for name, value in services["migrate"]["environment"].items()
    }
    with KafkaServer(tmp_path, properties=properties | {"log.dirs": tmp_path / "data"}):
        assert [asks_for_the_password(port) for port in ports.values()] == [True] * 3
        assert not Topics(Settings(**given)).has_workers()

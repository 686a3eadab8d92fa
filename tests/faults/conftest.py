import pytest

from tests.faults.proxy import Proxy
from tests.faults.rig import Rig


@pytest.fixture
def rig(kafka_server, clickhouse_server, tmp_path):
    with Rig(kafka_server, clickhouse_server, tmp_path) as fresh:
        yield fresh


@pytest.fixture
def proxied_rig(kafka_server, clickhouse_server, tmp_path):
    with (
        Proxy(clickhouse_server.port) as proxy,
        Rig(kafka_server, clickhouse_server, tmp_path, proxy) as fresh,
    ):
        yield fresh

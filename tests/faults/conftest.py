import pytest

from tests.faults.rig import Rig


@pytest.fixture
def rig(kafka_server, clickhouse_server, tmp_path):
    with Rig(kafka_server, clickhouse_server, tmp_path) as fresh:
        yield fresh

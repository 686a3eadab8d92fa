"""A compaction is killed, frozen, refused and answered late under load, and a later one does its work."""

import pytest

from tests.faults import compaction_faults as faults
from tests.faults.load import Load
from tests.faults.proxy import Proxy
from tests.faults.rig import Rig

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def rig(kafka_server, clickhouse_server, tmp_path):
    with (
        Proxy(clickhouse_server.port) as proxy,
        Rig(kafka_server, clickhouse_server, tmp_path, proxy) as fresh,
    ):
        yield fresh


def test_a_compactor_that_dies_or_freezes_loses_and_doubles_nothing(rig):
    rig.add_worker()
    rig.add_worker()
    with Load(rig, seed=15, messages_a_second=60) as load:
        faults.freeze_at(rig, "wrote series_days")
        faults.kill_at(
            rig, "wrote usage_counts", "marked replaced numbers", "wrote the commit", "erased surplus"
        )
    load.ledger.check_through_compaction()
    assert {each["table"] for each in rig.events("discarded")} == {"raw_records", "recent_records"}


def test_a_compaction_outlasts_clickhouse_and_counts_a_write_of_unknown_fate_once(rig):
    rig.add_worker(wait=True)
    with Load(rig, seed=16, messages_a_second=60) as load:
        for write in ("recent_records", "commit"):
            faults.lose_answer(rig, write)
        faults.deliver_late(rig, "raw_records")
        faults.deliver_an_erasure_late(rig)
        faults.outlast_the_timeout(rig, "raw_records")
        faults.refuse_writes(rig, "disk full", "day_rollups")
        faults.kill_clickhouse_within_an_insert(rig, "raw_records")
    load.ledger.check_through_compaction()

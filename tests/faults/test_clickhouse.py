"""ClickHouse dies, refuses and answers late, and one worker carries on by itself."""

import pytest

from tests.faults import server_faults as faults
from tests.faults.load import Load
from tests.faults.proxy import Proxy
from tests.faults.rig import Rig
from tests.faults.tables import REFUSALS

pytestmark = pytest.mark.timeout(900)


def test_an_outage_is_a_wait(rig):
    rig.add_worker(wait=True)
    with Load(rig, seed=5) as load:
        faults.kill_clickhouse_within_an_insert(rig)
        for refusal in REFUSALS:
            rig.catch_up()
            faults.refuse_batches(rig, refusal)
        rig.catch_up()
        faults.take_clickhouse_away(rig, load.ledger, seconds=4)
        rig.catch_up()
    load.ledger.check_through_compaction()
    assert rig.workers[0].ready()


def test_a_write_whose_fate_is_unknown_counts_once(kafka_server, clickhouse_server, tmp_path):
    with (
        Proxy(clickhouse_server.port) as proxy,
        Rig(kafka_server, clickhouse_server, tmp_path, proxy) as rig,
    ):
        rig.add_worker(wait=True)
        with Load(rig, seed=6) as load:
            for write in faults.WRITES:
                faults.lose_answer(rig, write)
                rig.catch_up()
            faults.deliver_late(rig, "batch")
            faults.outlast_the_timeout(rig)
        load.ledger.check_through_compaction()

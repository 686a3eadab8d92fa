"""Workers die, freeze, join and leave under load."""

import random
import signal

import pytest

from tests.faults import worker_faults as faults
from tests.faults.load import Load
from tests.faults.rig import Rig, soon

pytestmark = pytest.mark.timeout(900)


def test_a_kill_at_any_step_loses_and_doubles_nothing(rig):
    rig.add_worker()
    rig.add_worker()
    with Load(rig, seed=1) as load:
        for step in faults.STEPS + faults.CATCHING_UP:
            faults.kill_at(rig, step)
        faults.kill_during_recovery(rig, "inserted")
        faults.kill_at_random(rig, random.Random(1))
        rig.catch_up()
    load.ledger.check_through_compaction()
    assert load.ledger.forwarded_again


def test_a_frozen_worker_does_not_write_over_its_successor(rig):
    rig.add_worker()
    rig.add_worker()
    with Load(rig, seed=2) as load:
        for step in ("fetched", "inserting", "inserted"):
            faults.freeze_at(rig, step)
    load.ledger.check_through_compaction()


def test_a_bug_is_a_crash_and_sigterm_finishes_the_batch(rig):
    rig.add_worker()
    with Load(rig, seed=3) as load:
        faults.terminate_at(rig, "fetched")
        assert not rig.events("failed")
        faults.bug_at(rig, "decoding")
        faults.bug_at(rig, "inserted")
    load.ledger.check_through_compaction()


def test_workers_may_outnumber_the_partitions(kafka_server, clickhouse_server, tmp_path):
    with Rig(kafka_server, clickhouse_server, tmp_path, partitions=2) as rig:
        with Load(rig, seed=4) as load:
            for _ in range(3):
                rig.add_worker()
            soon(lambda: rig.times_said("assigned partitions []"), "a worker without partitions")
            soon(lambda: all(worker.ready() for worker in rig.workers), "every worker to be ready")
            for how, status in ((signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)):
                rig.catch_up()
                assert rig.end(rig.owners()[0], how) == status
        load.ledger.check()

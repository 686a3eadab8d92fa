"""One organisation's flow cannot stall the others, and gets the same result late."""

import gc
import os
import signal
import tracemalloc

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from pipeline.admin.backups import back_up
from pipeline.admin.spreading import spread_homes
from pipeline.broker.topics import MESSAGES
from pipeline.clock import now_ms
from pipeline.control import events
from pipeline.messages.avro import wire
from pipeline.store.checkpoints import load_checkpoints
from pipeline.worker.rereading import reread
from tests.model import flows, writing
from tests.model.ledger import Ledger, encoded
from tests.model.traffic import message_of, record_of
from tests.support.deployment import Deployment, eventually
from tests.writers.registry import RegistryServer

TOTAL = [
    ("latest", {"before": "total"}),
    ("set", {"total": ("+", ("coalesce", ("latest", "before"), ("literal", 0)), ("key", "a"))}),
    *flows.DEFAULT_STEPS,
]


def with_a_running_total(deployment):
    ledger = Ledger(deployment, {"slow": {}})
    ledger.save_flow("slow", "root", writing.flow_of(TOTAL))
    return ledger


def backlog(start_ms, records, device="meter"):
    return message_of(device, [record_of(start_ms + at, {"a": 1}) for at in range(records)], "slow")


def one_reading(ms):
    return message_of("pump", [record_of(ms, {"a": 1})], "default")


def stored(deployment, org):
    return deployment.rows("SELECT count() AS n FROM messages WHERE org = {org:String}", org=org)[0]["n"]


@pytest.mark.faults
def test_others_go_on_behind_a_running_total_which_stays_exact_through_a_kill(
    kafka_server, clickhouse_server, tmp_path
):
    with Deployment(kafka_server, clickhouse_server, tmp_path, partitions=1) as deployment:
        ledger, start_ms = with_a_running_total(deployment), now_ms() - 60_000
        worker = deployment.start_worker()
        ledger.send([backlog(start_ms, 6000), one_reading(start_ms)])
        eventually(lambda: stored(deployment, "default"))
        ledger.send([backlog(start_ms + 6000, 5), one_reading(start_ms + 1)])
        eventually(lambda: stored(deployment, "default") == 2)

        assert not stored(deployment, "slow")
        assert deployment.rows("SELECT sum(messages) AS n FROM usage WHERE org = 'slow'") == [{"n": 2}]
        assert deployment.rows("SELECT online FROM devices WHERE org = 'slow'") == [{"online": True}]
        eventually(lambda: worker.metric("tidemark_organisations_behind") == 1)
        assert worker.metric("tidemark_lag_messages") == 4

        worker.stop(signal.SIGKILL)
        worker = deployment.start_worker()
        ledger.check()
        assert deployment.rows("SELECT number FROM latest WHERE key = 'total'") == [{"number": 6005}]
        eventually(lambda: worker.metric("tidemark_organisations_behind") == 0)


def test_a_device_deleted_while_its_flow_is_under_way_stays_deleted(
    kafka_server, clickhouse_server, tmp_path
):
    with Deployment(kafka_server, clickhouse_server, tmp_path, partitions=1, flow_seconds=0.05) as deployment:
        ledger, start_ms = with_a_running_total(deployment), now_ms() - 60_000
        worker = deployment.start_worker()
        ledger.send([backlog(start_ms, 300, "kept"), backlog(start_ms, 10_000)])
        eventually(lambda: "going on without slow" in worker.log)
        deployment.control.submit(events.DeleteDevice("slow", "meter"))
        ledger.send([backlog(start_ms, 3)])
        deployment.drain()
        assert deployment.rows("SELECT device, number FROM latest WHERE key = 'total' ORDER BY device") == [
            {"device": "kept", "number": 300},
            {"device": "meter", "number": 3},
        ]


def test_messages_that_expire_while_they_wait_are_reported(kafka_server, clickhouse_server, tmp_path):
    with Deployment(kafka_server, clickhouse_server, tmp_path, partitions=1, flow_seconds=0.05) as deployment:
        ledger, start_ms = with_a_running_total(deployment), now_ms() - 60_000
        worker = deployment.start_worker()
        ledger.send([backlog(start_ms, 10_000)])
        ledger.send([backlog(start_ms + 10_000, 3)])
        eventually(lambda: load_checkpoints(deployment.store)[0].offset == 2)
        worker.stop(signal.SIGKILL)
        (deleted,) = deployment.admin.delete_records([TopicPartition(deployment.topic(), 0, 1)]).values()
        deleted.result()

        worker = deployment.start_worker()
        deployment.drain()
        assert "DATA LOST: offsets 0 to 0" in worker.log
        assert stored(deployment, "slow") == 3


def test_forwarded_messages_wait_through_a_backup_and_homes_spread_only_after_them(
    kafka_server, clickhouse_server, tmp_path
):
    with Deployment(kafka_server, clickhouse_server, tmp_path, partitions=1, flow_seconds=0.05) as deployment:
        control, topics, store = deployment.control, deployment.topics, deployment.store
        (added,) = deployment.admin.create_partitions([NewPartitions(deployment.topic(), 2)]).values()
        added.result()
        eventually(lambda: topics.describe(MESSAGES).partitions == 2)
        ledger, start_ms = with_a_running_total(deployment), now_ms() - 60_000
        deployment.start_worker()
        ledger.send([backlog(start_ms, 1000, "stray")])
        assert ledger.entries[0].arrival.partition == 1
        eventually(lambda: load_checkpoints(store)[0].behind)
        back_up(control, topics, store, f"File('{deployment.settings.namespace}')")
        deployment.drain()

        ledger.send([backlog(start_ms + 1000, 1000, "stray")])
        eventually(lambda: load_checkpoints(store)[0].behind)
        assert spread_homes(control, topics, store) == 2
        assert stored(deployment, "slow") == 2000

        ledger.send([backlog(start_ms + 2000, 5, "stray")])
        ledger.check()
        assert deployment.rows("SELECT number FROM latest WHERE key = 'total'") == [{"number": 2005}]


def test_reading_messages_again_leaves_none_of_them_for_the_garbage_collector(deployment):
    ledger = Ledger(deployment)
    ledger.send([os.urandom(2000) for _ in range(1500)], key=lambda _: "one partition")
    partition = ledger.entries[0].arrival.partition
    gc.disable()  # A worker collects seldom.
    tracemalloc.start()
    try:
        sizes = [reread(deployment.settings, partition, 0, 1).values.nbytes for _ in range(8)]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 2 * min(sizes)


def test_a_late_organisation_passes_a_whole_batch_of_others_messages_in_one_read(deployment):
    ledger = Ledger(deployment)
    ledger.send([os.urandom(2000) for _ in range(6000)], key=lambda _: "one partition")
    partition = ledger.entries[0].arrival.partition

    def offsets(settings):
        return reread(settings, partition, 7, 6000).offset.tolist()

    assert offsets(deployment.settings) == list(range(7, 6000))
    assert 1000 <= len(offsets(deployment.settings.model_copy(update={"batch_messages": 1000}))) < 3000


def test_a_waiting_message_is_stored_though_its_schema_has_left_the_registry(
    kafka_server, clickhouse_server, tmp_path
):
    with (
        RegistryServer() as registry,
        Deployment(
            kafka_server,
            clickhouse_server,
            tmp_path,
            partitions=1,
            flow_seconds=0.05,
            schema_registry=registry.url,
        ) as deployment,
    ):
        ledger, start_ms = with_a_running_total(deployment), now_ms() - 60_000
        header = b"\0" + registry.add(wire.SCHEMA).to_bytes(4)
        worker = deployment.start_worker()
        ledger.send([header + encoded(backlog(start_ms, 1500))[len(wire.HEADER) :]])
        eventually(lambda: load_checkpoints(deployment.store)[0].behind)
        worker.stop(signal.SIGKILL)
        assert not stored(deployment, "slow")
        registry.schemas.clear()
        deployment.start_worker()
        deployment.drain()
        assert stored(deployment, "slow") == 1500

"""Kafka dies, forgets, and carries what other people's producers write."""

import shutil
import signal

import pytest
from confluent_kafka import TopicPartition

from pipeline.admin.setup import set_up
from pipeline.broker.topics import MESSAGES
from tests.faults import server_faults as faults
from tests.faults.load import Load
from tests.faults.rig import soon
from tests.model.ledger import Ledger
from tests.model.traffic import PLANS, Traffic

pytestmark = pytest.mark.timeout(900)


def test_workers_outlast_kafka(rig):
    rig.add_worker(wait=True)
    with Load(rig, seed=7) as load:
        rig.catch_up()
        # This worker has found Kafka, and loses it just before its consumer connects.
        struck = rig.order("starting", "SIGSTOP")
        newcomer = rig.add_worker()
        struck()
        rig.kafka.kill()
        newcomer.process.send_signal(signal.SIGCONT)
        soon(lambda: "waiting: Kafka" in newcomer.log or newcomer.process.poll(), "it to miss Kafka")
        rig.kafka.restart()
        soon(newcomer.ready, "it to join")
        rig.catch_up()
    load.ledger.check()


def test_aborted_messages_are_never_stored_and_every_codec_is_read(rig):
    ledger, traffic = Ledger(rig, PLANS), Traffic(8, PLANS)
    faults.abort_and_commit(rig, ledger, traffic)
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        ledger.send(traffic.messages(200), producer=ledger.new_producer(compression_type=codec, linger_ms=50))
    rig.add_worker(wait=True, batch_messages=30)
    faults.abort_and_commit(rig, ledger, traffic)
    ledger.check()


def test_history_outlives_kafkas_data(rig):
    worker = rig.add_worker()
    load, traffic = Load(rig, seed=9), Traffic(9, PLANS)
    ledger, history = load.ledger, traffic.messages(300)

    def send_past_the_old_offsets():
        careless = ledger.new_producer(partitioner="consistent_random")
        ledger.send(history + traffic.messages(len(ledger.entries)), producer=careless)
        ledger.check()

    send_past_the_old_offsets()
    key_ids = rig.rows("SELECT * FROM keys")

    rig.admin.delete_topics([rig.topic()])[rig.topic()].result()
    soon(lambda: set_up(rig.settings) == [], "a new topic")
    send_past_the_old_offsets()
    assert worker.log.count("is of a new topic") == 4

    rig.kafka.kill()
    shutil.rmtree(rig.kafka.folder / "data")
    rig.kafka.restart()
    soon(lambda: set_up(rig.settings) == [], "new topics")
    history += Traffic(10, PLANS, keys=["after", "the loss"]).messages(50)
    send_past_the_old_offsets()
    assert worker.log.count("is of a new topic") == 8
    assert all(row in rig.rows("SELECT * FROM keys") for row in key_ids)


def test_offsets_that_kafka_gives_out_twice_are_read_twice(rig):
    """As after a power cut or an unclean election: the same topic, without its newest messages."""
    ledger, traffic = Ledger(rig, PLANS), Traffic(11, PLANS)
    ledger.send(traffic.messages(100))
    logs = list((rig.kafka.folder / "data").glob(f"{rig.topic()}-*/*.log"))
    sizes = [log.stat().st_size for log in logs]
    worker = rig.add_worker()
    ledger.send(traffic.messages(100))
    ledger.check()

    worker.process.send_signal(signal.SIGSTOP)
    rig.kafka.kill()
    for log, size in zip(logs, sizes, strict=True):
        with log.open("r+b") as file:
            file.truncate(size)
    rig.kafka.restart()
    ledger.send(traffic.messages(400), producer=ledger.new_producer())
    worker.process.send_signal(signal.SIGCONT)
    ledger.check()
    assert worker.log.count("Kafka has lost the end") == 4


def test_offsets_that_expired_unread_are_reported(rig):
    ledger, traffic = Ledger(rig), Traffic(12, devices=20)
    worker = rig.add_worker()
    ledger.send(traffic.messages(100))
    ledger.check()

    assert rig.end(worker, signal.SIGTERM) == 0
    ledger.send(traffic.messages(70))
    del ledger.entries[100:]
    ends = rig.topics.end_offsets(MESSAGES, range(4))
    for deleted in rig.admin.delete_records(
        [TopicPartition(rig.topic(), *end) for end in ends.items()]
    ).values():
        deleted.result()
    worker = rig.add_worker()
    ledger.send(traffic.messages(100))
    ledger.check()
    assert "DATA LOST" in worker.log
    assert worker.metric("tidemark_expired_offsets_total") == 70

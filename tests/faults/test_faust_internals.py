"""What Tidemark needs of Faust's private parts. Run these before changing its pin."""

import asyncio

import pytest
from aiokafka.consumer.fetcher import PartitionRecords
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from faust.transport.consumer import Consumer as TransportConsumer

from pipeline.broker.topics import MESSAGES, group_id
from pipeline.errors import Refused
from pipeline.settings import Settings
from pipeline.worker.main import run_worker
from pipeline.worker.private_parts import require_private_parts
from tests.faults.rig import soon
from tests.model.ledger import Ledger
from tests.model.traffic import Traffic


def test_the_groups_offsets_mirror_the_checkpoints_and_decide_nothing(rig):
    ledger, group = Ledger(rig), group_id(rig.settings)

    def at_the_ends():
        ends = rig.topics.end_offsets(MESSAGES, range(4))
        return [TopicPartition(rig.topic(), *end) for end in ends.items()]

    def mirrored():
        asked = rig.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        offsets = {place.partition: place.offset for place in asked[group].result().topic_partitions}
        return offsets == {place.partition: place.offset for place in at_the_ends()}

    ledger.send(Traffic(1, devices=20).messages(200))
    rig.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, at_the_ends())])[
        group
    ].result()
    ledger.send(Traffic(2, devices=20).messages(200))
    rig.add_worker()
    ledger.check()
    soon(mirrored, "the group's offsets")
    assert len(rig.events("began")) < 10, "an event is a batch, not a message"
    ours = [name for name in rig.admin.list_topics(timeout=60).topics if rig.settings.namespace in name]
    assert sorted(ours) == sorted(map(rig.topic, ("messages", "dead-letters", "control")))


def test_a_fatal_group_error_ends_the_worker(rig):
    worker = rig.add_worker(session_seconds=86_400)  # More than brokers allow.
    assert rig.end(worker) != 0
    assert "InvalidSessionTimeout" in worker.log


@pytest.mark.parametrize(
    ("owner", "name"),
    [(TransportConsumer, "verify_all_partitions_active"), (PartitionRecords, "_unpack_records")],
)
def test_a_private_part_that_is_gone_is_named_before_the_worker_starts(owner, name, monkeypatch):
    require_private_parts()
    monkeypatch.delattr(owner, name)
    with pytest.raises(Refused, match=rf"\.{name} is gone"):
        asyncio.run(run_worker(Settings()))

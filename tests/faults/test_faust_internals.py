"""What Tidemark needs of Faust's private parts. Run these before changing its pin."""

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from pipeline.broker.topics import MESSAGES, group_id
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

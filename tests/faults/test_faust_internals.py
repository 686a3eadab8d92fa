"""What Tidemark needs of Faust's and aiokafka's private parts. Run these before changing either pin."""

import asyncio
from itertools import pairwise

import aiokafka
import pytest
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from pipeline.broker.topics import MESSAGES, group_id
from pipeline.worker.consumer_config import consumer_arguments
from pipeline.worker.faust_internals import _Slices
from tests.faults.rig import Rig, soon
from tests.model.ledger import Ledger
from tests.model.traffic import Traffic


@pytest.fixture(scope="module")
def topic(kafka_server, clickhouse_server, tmp_path_factory):
    with Rig(kafka_server, clickhouse_server, tmp_path_factory.mktemp("slices")) as rig:
        yield rig


def slices_of(rig, partition, start=0):
    """What aiokafka makes of the broker's real responses."""
    place = aiokafka.TopicPartition(rig.topic(), partition)
    end = rig.topics.end_offsets(MESSAGES, [partition])[partition]

    async def read():
        async with aiokafka.AIOKafkaConsumer(
            **consumer_arguments(rig.settings) | {"group_id": None}
        ) as consumer:
            consumer.assign([place])
            consumer.seek(place, start)
            slices = []
            while not slices or slices[-1].end < end:
                slices += (await consumer.getmany(timeout_ms=60_000, max_records=1))[place]
            return slices

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetcher, "PartitionRecords", _Slices)
        slices = asyncio.run(read())
    assert slices[0].start == start
    assert all(before.end == after.start for before, after in pairwise(slices))
    return slices


def write(producer, rig, partition, values):
    """Returns each value's time of arrival."""
    times = []
    for value in values:
        producer.produce(
            rig.topic(),
            value,
            partition=partition,
            on_delivery=lambda _, sent: times.append(sent.timestamp()[1]),
        )
    assert producer.flush(60) == 0
    return times


def test_a_slice_may_begin_inside_a_batch(topic):
    producer = Ledger(topic).new_producer(linger_ms=1000)
    times = write(producer, topic, 0, [b"a", b"b", None, b""]) + write(producer, topic, 0, [b"e"])
    (piece,) = slices_of(topic, 0, start=1)
    assert piece.values == [b"b", b"", b"", b"e"]
    assert piece.offsets.tolist() == [1, 2, 3, 4]
    assert piece.appended_ms.tolist() == times[1:]
    assert piece.newest_ms == times[-1]


def test_slices_cover_markers_and_aborted_messages_without_holding_them(topic):
    producer = Ledger(topic).new_producer(transactional_id=topic.topic())
    producer.init_transactions(60)
    for value in (b"aborted", b"kept", b"aborted"):
        producer.begin_transaction()
        write(producer, topic, 1, [value])
        producer.commit_transaction(60) if value == b"kept" else producer.abort_transaction(60)
    soon(lambda: topic.topics.end_offsets(MESSAGES, [1]) == {1: 6}, "the last marker")
    for start, values in ((0, [b"kept"]), (1, [b"kept"]), (3, [])):
        slices = slices_of(topic, 1, start)
        assert [value for piece in slices for value in piece.values] == values
        assert slices[-1].end == 6


def test_a_small_response_that_unpacks_to_much_comes_in_bounded_slices(topic):
    values = [bytes([number]) * 500_000 for number in range(60)]
    write(Ledger(topic).new_producer(compression_type="zstd"), topic, 2, values)
    slices = slices_of(topic, 2)
    assert [value for piece in slices for value in piece.values] == values
    assert max(piece.size for piece in slices) < 6e6


def test_a_batch_that_was_damaged_on_its_way_is_not_read():
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1000)
    builder.append(0, 0, None, b"whole", [])
    damaged = MemoryRecords(bytes(builder.build()).replace(b"whole", b"whale"))
    with pytest.raises(CorruptRecordException):
        next(_Slices(aiokafka.TopicPartition("any", 0), damaged, [], 0, None, None, True, 1))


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

"""What Tidemark needs of aiokafka's private parts. Run these before changing its pin."""

import asyncio
import random
from itertools import pairwise

import aiokafka
import pytest
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBase as Format

from pipeline.batch.fetched import unpack
from pipeline.broker.config import MAX_VALUE_BYTES
from pipeline.broker.topics import MESSAGES
from pipeline.worker.consumer_config import consumer_arguments
from pipeline.worker.slicing import slicing_consumer
from tests.faults.rig import Rig, soon
from tests.model.ledger import Ledger
from tests.support.batches import batch_of, unpacked


@pytest.fixture(scope="module")
def topic(kafka_server, clickhouse_server, tmp_path_factory):
    with Rig(kafka_server, clickhouse_server, tmp_path_factory.mktemp("slices")) as rig:
        yield rig


def slices_of(rig, partition, start=0):
    """What aiokafka makes of the broker's real responses."""
    place = aiokafka.TopicPartition(rig.topic(), partition)
    end = rig.topics.end_offsets(MESSAGES, [partition])[partition]

    async def read():
        async with slicing_consumer(consumer_arguments(rig.settings) | {"group_id": None}) as consumer:
            consumer.assign([place])
            consumer.seek(place, start)
            slices = []
            while not slices or slices[-1].span.end < end:
                slices += (await consumer.getmany(timeout_ms=60_000, max_records=1))[place]
            return slices

    slices = asyncio.run(read())
    assert slices[0].span.start == start
    assert all(before.span.end == after.span.start for before, after in pairwise(slices))
    return slices


def values_of(slices):
    return unpack(slices).values.to_pylist()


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
    fetched = unpack([piece])
    assert fetched.values.to_pylist() == [b"b", b"", b"", b"e"]
    assert fetched.offset.tolist() == [1, 2, 3, 4]
    assert fetched.appended_ms.tolist() == times[1:]
    assert piece.span.newest_ms == times[-1]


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
        assert values_of(slices) == values
        assert slices[-1].span.end == 6


def test_a_small_response_that_unpacks_to_much_comes_in_bounded_slices(topic):
    values = [bytes([number]) * 500_000 for number in range(60)]
    write(Ledger(topic).new_producer(compression_type="zstd"), topic, 2, values)
    slices = slices_of(topic, 2)
    assert values_of(slices) == values
    assert max(piece.size for piece in slices) < 6e6


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_values_are_found_whatever_surrounds_them(topic, codec):
    chance, producer = (
        random.Random(codec),
        Ledger(topic).new_producer(compression_type=codec, linger_ms=1000),
    )

    def some_bytes():
        return chance.choice(
            [None, b"\x80\xff" * chance.choice([0, 1, 31, 32, 100, 5000]), chance.randbytes(9)]
        )

    start, values = topic.topics.end_offsets(MESSAGES, [3])[3], [some_bytes() for _ in range(600)]
    for value in values:
        headers = [(f"h{number}", some_bytes()) for number in range(chance.randrange(3))]
        timestamp = chance.choice([1, 1 << 40, 1 << 62])
        producer.produce(topic.topic(), value, some_bytes(), 3, headers=headers, timestamp=timestamp)
    assert producer.flush(60) == 0
    fetched = unpack(slices_of(topic, 3, start))
    assert fetched.values.to_pylist() == [value or b"" for value in values]
    assert fetched.offset.tolist() == list(range(start, start + 600))


def test_a_batch_that_was_damaged_on_its_way_is_not_read():
    with pytest.raises(CorruptRecordException):
        next(unpacked(batch_of(b"whole").replace(b"whole", b"whale")))


def test_a_batch_that_is_cut_short_waits_for_the_next_fetch():
    first, second = batch_of(b"first"), (1).to_bytes(8) + batch_of(b"second")[8:]
    for size in range(len(second)):
        assert values_of(list(unpacked(first + second[:size]))) == [b"first"]
    assert values_of(list(unpacked(first + second))) == [b"first", b"second"]


def test_a_flood_of_empty_messages_comes_in_bounded_slices():
    batch = batch_of(*[None] * 10_000)
    slices = list(unpacked(b"".join(base.to_bytes(8) + batch[8:] for base in range(0, 400_000, 10_000))))
    assert sum(piece.messages for piece in slices) == 400_000
    assert max(piece.messages for piece in slices) < 150_000


@pytest.mark.parametrize(
    "codec", [Format.CODEC_GZIP, Format.CODEC_SNAPPY, Format.CODEC_LZ4, Format.CODEC_ZSTD]
)
@pytest.mark.parametrize("start", [0, 17])
def test_one_large_record_batch_comes_in_bounded_slices_from_any_offset(codec, start):
    values = [bytes([number]) * 300_000 for number in range(30)]
    values[20] = bytes(5 << 20)
    slices = list(unpacked(batch_of(*values, codec=codec), start))
    assert max(piece.size for piece in slices) < 3 << 20
    assert [slices[0].span.start, slices[-1].span.end] == [start, 30]
    fetched = unpack(slices)
    assert fetched.offset.tolist() == list(range(start, 30))
    assert fetched.size.tolist() == list(map(len, values[start:]))
    assert fetched.values.to_pylist() == [value[:MAX_VALUE_BYTES] for value in values[start:]]

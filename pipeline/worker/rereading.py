"""Read part of a partition again, outside the consumer group."""

import asyncio
import gc

import aiokafka
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from pipeline.batch.fetched import Fetched, Slice, unpack
from pipeline.batch.progress import Outdated
from pipeline.broker.config import TIMEOUT_SECONDS
from pipeline.broker.topics import MESSAGES, topic_name
from pipeline.errors import Unavailable
from pipeline.settings import Settings
from pipeline.worker.consumer_config import consumer_arguments
from pipeline.worker.fetches import fill_a_batch
from pipeline.worker.slicing import slicing_consumer


def reread(settings: Settings, partition: int, start: int, end: int) -> Fetched:
    """Up to a full batch from `start`, which may go past `end`. It blocks."""
    try:
        return unpack(asyncio.run(_slices(settings, partition, start, end)))
    except OffsetOutOfRangeError:
        raise Outdated from None
    except (KafkaError, TimeoutError) as error:
        raise Unavailable(
            f"Kafka did not deliver offset {start} of partition {partition}: {error!r}"
        ) from None
    finally:
        gc.collect(0)  # The consumer's cycles hold megabytes of responses, and a worker collects seldom.


async def _slices(settings: Settings, partition: int, start: int, end: int) -> list[Slice]:
    place = aiokafka.TopicPartition(topic_name(settings, MESSAGES), partition)
    consumer = slicing_consumer(
        consumer_arguments(settings) | {"group_id": None, "auto_offset_reset": "none"}
    )
    slices: list[Slice] = []
    try:
        await asyncio.wait_for(consumer.start(), TIMEOUT_SECONDS)
        consumer.assign([place])
        consumer.seek(place, start)
        while not slices or (slices[-1].span.end < end and not fill_a_batch(slices, settings.batch_messages)):
            async with asyncio.timeout(TIMEOUT_SECONDS):
                piece = await consumer.getone()
            slices += [piece] if piece.batches else []
        return slices
    finally:
        await asyncio.wait_for(consumer.stop(), TIMEOUT_SECONDS)

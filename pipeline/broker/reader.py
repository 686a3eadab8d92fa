"""Read known offsets of a topic, outside any consumer group."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from pipeline.broker.config import TIMEOUT_SECONDS, client_config
from pipeline.broker.topics import topic_name
from pipeline.errors import NotFound, Unavailable
from pipeline.settings import Settings


class Reader:
    """Reads partition 0 of a topic whose offsets have no gaps. For one thread at a time."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self._name = topic_name(settings, topic)
        self._next_offset = -1
        self._consumer = _consumer(settings, self._name)

    def read(self, start: int, end: int) -> Iterator[Message]:
        """Raises `NotFound` when the offsets have expired."""
        if start < end:
            self._seek(start)
        for offset in range(start, end):
            self._next_offset = -1
            message = self._poll(offset)
            self._next_offset = offset + 1
            yield message

    def seems_to_end_at(self, offset: int) -> bool:
        """By the last fetch, at no cost. The next one waits at the broker, and returns with any news."""
        self._seek(offset)
        marks = self._consumer.get_watermark_offsets(TopicPartition(self._name, 0), cached=True)
        return marks[1] == offset

    def close(self) -> None:
        self._consumer.close()

    def _seek(self, offset: int) -> None:
        if offset != self._next_offset:
            self._consumer.assign([TopicPartition(self._name, 0, offset)])
            self._next_offset = offset

    def _poll(self, offset: int) -> Message:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while message := self._consumer.consume(1, max(deadline - time.monotonic(), 0)):
            error = message[0].error()
            if error is None and message[0].offset() == offset:
                return message[0]
            if error is None or error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise NotFound(f"offset {offset} of {self._name} is no longer in Kafka")
        raise Unavailable(f"Kafka did not deliver offset {offset} of {self._name}")


def values_from(settings: Settings, topic: str, offsets: Mapping[int, int]) -> Iterator[bytes]:
    """The values of these partitions, from these offsets until each partition's end has been seen."""
    name, unfinished = topic_name(settings, topic), set(offsets)
    options = {"enable.partition.eof": True, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
    with closing(_consumer(settings, name, options)) as consumer:
        consumer.assign([TopicPartition(name, partition, offset) for partition, offset in offsets.items()])
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while unfinished:
            if time.monotonic() > deadline:
                raise Unavailable(f"Kafka did not deliver partition {min(unfinished)} of {name}")
            for message in consumer.consume(1000, 0.1):
                if (error := message.error()) is None:
                    yield message.value() or b""
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished -= {message.partition()}
                else:
                    continue
                deadline = time.monotonic() + TIMEOUT_SECONDS


def _consumer(settings: Settings, name: str, options: Mapping[str, object] = {}) -> Consumer:
    return Consumer(
        client_config(settings)
        | {
            "group.id": name,  # Required, but never joined.
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_uncommitted",
            "queued.max.messages.kbytes": 8192,
            "fetch.queue.backoff.ms": 10,
            **options,
        }
    )

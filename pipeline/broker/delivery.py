"""Send a few values and wait until Kafka has them all."""

from collections.abc import Sequence
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from pipeline.broker.config import TIMEOUT_SECONDS, producer_config
from pipeline.broker.topics import topic_name
from pipeline.errors import Unavailable
from pipeline.settings import Settings


class Outgoing(NamedTuple):
    partition: int
    value: bytes | None
    headers: Sequence[tuple[str, str | bytes | None]] = ()


class SyncProducer:
    """For one thread at a time."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: Producer | None = None

    def deliver(self, topic: str, outgoing: Sequence[Outgoing]) -> list[int]:
        """Return each value's offset. After `Unavailable`, any of the values may or may not be in Kafka."""
        if not outgoing:
            return []
        if self._producer is None:
            unbounded = {"linger.ms": 50, "queue.buffering.max.messages": 0}
            self._producer = Producer(producer_config(self._settings, TIMEOUT_SECONDS) | unbounded)
        name = topic_name(self._settings, topic)
        offsets = [-1] * len(outgoing)
        errors: list[KafkaError] = []
        try:
            for place, (partition, value, headers) in enumerate(outgoing):

                def confirm(error: KafkaError | None, message: Message, place: int = place) -> None:
                    offsets[place] = -1 if (offset := message.offset()) is None else offset
                    errors.extend([error] if error else [])

                self._producer.produce(
                    name, value, None, partition, on_delivery=confirm, headers=list(headers)
                )
            waiting = self._producer.flush(2 * TIMEOUT_SECONDS)
        except KafkaException as failure:
            errors.append(failure.args[0])
        if errors or waiting or min(offsets) < 0:
            # An idempotent producer may be beyond repair, and must not send these values later.
            self._producer.purge(blocking=False)
            self._producer = None
            raise Unavailable(
                f"Kafka did not take a write to {name}: {errors[0].str() if errors else 'no answer'}"
            )
        return offsets

"""Send readings to Kafka from Python."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self

import confluent_kafka
import pyarrow as pa

from pipeline.broker.config import producer_config
from pipeline.broker.topics import MESSAGES, topic_name
from pipeline.clock import now_ms
from pipeline.columns import as_numpy
from pipeline.errors import Refused, Unavailable
from pipeline.messages.avro import wire
from pipeline.messages.homes import kafka_keys
from pipeline.messages.limits import MAX_MESSAGE_BYTES
from pipeline.messages.values import record_of
from pipeline.settings import Settings

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Producer:
    """Idempotent, with acks=all. Nothing is known to be in Kafka until `flush` returns. For one thread.

    `bootstrap_servers` defaults to `TIDEMARK_KAFKA`, or else to the local stack. A message that Kafka has not
    taken within `timeout` seconds makes `flush` raise.
    """

    def __init__(
        self,
        bootstrap_servers: str | None = None,
        org: str = "default",
        *,
        timeout: float = 30,
        settings: Settings | None = None,
    ) -> None:
        settings = settings or Settings.load(bootstrap_servers)
        if bootstrap_servers:
            settings = settings.model_copy(update={"kafka": bootstrap_servers})
        self._org = org
        self._topic = topic_name(settings, MESSAGES)
        self._servers = settings.kafka
        self._failures: Counter[str] = Counter()
        self._last_ms: dict[str, int] = {}
        self._producer = confluent_kafka.Producer(
            producer_config(settings, timeout)
            | {
                "linger.ms": 20,
                "queue.buffering.max.kbytes": 64 << 10,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _, failures=self._failures: failures.update([error.str()]),
            }
        )

    def send(
        self,
        device: str,
        values: Mapping[str, Any],
        ts: int | datetime | None = None,
        *,
        kind: Literal["telemetry", "attributes"] = "telemetry",
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Queue one reading, or wait for room. `ts` is epoch milliseconds or a datetime with a zone."""
        record = record_of(self._next_ms(device) if ts is None else _milliseconds(ts), values)
        message = {
            "org": self._org,
            "device": device,
            "kind": kind,
            "records": [record],
            "metadata": metadata or {},
        }
        try:
            value = wire.encode(message)
        except (TypeError, ValueError, AttributeError) as error:
            raise Refused(f"the device id, keys and metadata must be Unicode text: {error}") from None
        self._queue([(f"{self._org}/{device}".encode(), value)])

    def send_batch(self, messages: pa.RecordBatch) -> None:
        """Queue messages in the form of `wire.ARROW_SCHEMA`, each of which names its organisation."""
        keys = kafka_keys(messages["org"], messages["device"]).cast(pa.binary())
        self._queue(zip(as_numpy(keys), as_numpy(wire.encode_batch(messages)), strict=True))

    def flush(self) -> None:
        """Wait for Kafka. Raises `Unavailable` if anything queued since the last flush was not delivered."""
        while self._producer.flush(0.5):  # In short waits, so that Ctrl-C is heard.
            pass
        if self._failures:
            cause, count = self._failures.most_common(1)[0][0], self._failures.total()
            self._failures.clear()
            raise Unavailable(f"{count:,} message(s) did not reach {self._topic} at {self._servers}: {cause}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def _queue(self, messages: Iterable[tuple[bytes, bytes]]) -> None:
        produce, topic = self._producer.produce, self._topic
        for key, value in messages:
            if len(value) > MAX_MESSAGE_BYTES:
                raise Refused(f"the message is {len(value):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")
            while True:
                try:
                    produce(topic, value, key)
                    break
                except BufferError:
                    self._producer.poll(0.02)
                except confluent_kafka.KafkaException as error:
                    raise Unavailable(f"cannot send to {topic}: {error.args[0].str()}") from None

    def _next_ms(self, device: str) -> int:
        """Strictly increasing for each device, so that two equal readings stay two."""
        ms = self._last_ms[device] = max(now_ms(), self._last_ms.get(device, 0) + 1)
        return ms


def _milliseconds(ts: int | datetime) -> int:
    if not isinstance(ts, datetime):
        return int(ts)
    if ts.tzinfo is None:
        raise Refused("the timestamp has no time zone")
    return (ts - _EPOCH) // timedelta(milliseconds=1)

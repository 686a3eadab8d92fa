"""Hand requests' messages to Kafka, and tell each request when Kafka has its own.

All of it runs on the event loop. A thread would have to take the interpreter lock for every acknowledgement.
"""

import asyncio
import time
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Producer

from pipeline.broker.config import TIMEOUT_SECONDS, producer_config
from pipeline.broker.topics import MESSAGES, topic_name
from pipeline.control.log import ControlLog
from pipeline.errors import Unavailable
from pipeline.gateway.encoder import Encoder, Message
from pipeline.settings import Settings

# Checking a batch costs about as much for one request as for dozens, so under load a message waits briefly
# for others. A full batch goes at once, and Kafka works on it while the next is read.
_FULL_MESSAGES, _FULL_BYTES = 32, 256 << 10
_LINGER_SECONDS = 0.002
_POLL_SECONDS = 0.001
# Callers bound each organisation's payloads in flight. This holds them all, even at four times their size as
# Avro, so that no organisation finds the queue full of another's messages.
_QUEUE = {"linger.ms": 0.5, "queue.buffering.max.kbytes": 512 << 10}


class Outbox:
    def __init__(self, settings: Settings, control: ControlLog) -> None:
        self._control = control
        self._topic = topic_name(settings, MESSAGES)
        self._config = producer_config(settings, TIMEOUT_SECONDS) | _QUEUE
        self._producer = Producer(self._config)
        self._encoder = Encoder()
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[asyncio.Future[None], Message] = {}
        self._waiting_bytes = 0
        self._not_before = 0.0
        self._flushing: asyncio.Handle | None = None
        self._polling = False

    def send(self, message: Message, body_bytes: int) -> asyncio.Future[None]:
        """Done once Kafka has it. After `BadPayload` it was not sent; after `Unavailable` it may be."""
        sent: asyncio.Future[None] = self._loop.create_future()
        self._waiting[sent] = message
        self._waiting_bytes += body_bytes
        if len(self._waiting) >= _FULL_MESSAGES or self._waiting_bytes >= _FULL_BYTES:
            self._flush()
        elif self._flushing is None:
            self._flushing = self._loop.call_later(self._not_before - time.monotonic(), self._flush)
        return sent

    def _flush(self) -> None:
        if self._flushing:
            self._flushing.cancel()
        batch, self._waiting, self._waiting_bytes, self._flushing = self._waiting, {}, 0, None
        try:
            values = self._encoder.encode(list(batch.values()), self._control.state)
            for (sent, message), value in zip(batch.items(), values, strict=True):
                if isinstance(value, bytes):
                    self._produce(f"{message['org']}/{message['device']}", value, sent)
                else:
                    _fail(sent, value)
        except Exception as bug:  # noqa: BLE001
            for sent in batch:
                _fail(sent, bug)
        # Waiting pays only while requests overlap, so a lone sender never waits.
        self._not_before = time.monotonic() + _LINGER_SECONDS if len(batch) > 1 else 0
        if not self._polling:
            self._poll()

    def _produce(self, key: str, value: bytes, sent: asyncio.Future[None]) -> None:
        try:
            self._producer.produce(self._topic, value, key, on_delivery=partial(_delivered, sent))
        except BufferError:
            _fail(sent, Unavailable("too many messages are waiting for Kafka"))
        except KafkaException as failure:
            _delivered(sent, failure.args[0], None)
            if failure.args[0].code() == KafkaError._FATAL:  # An idempotent producer never recovers.
                self._producer.purge(blocking=False)
                self._producer.poll(0)
                self._producer = Producer(self._config)

    def _poll(self) -> None:
        try:
            self._producer.poll(0)
        except KafkaException:  # A fatal error. Each message's own report tells of it too.
            self._producer.purge(blocking=False)
        self._polling = len(self._producer) > 0
        if self._polling:
            self._loop.call_later(_POLL_SECONDS, self._poll)


def _delivered(sent: asyncio.Future[None], error: KafkaError | None, _: object) -> None:
    if error:
        _fail(sent, Unavailable(f"Kafka has not confirmed the message: {error.str()}"))
    elif not sent.done():
        sent.set_result(None)


def _fail(sent: asyncio.Future[None], error: Exception) -> None:
    if not sent.done():
        sent.set_exception(error)

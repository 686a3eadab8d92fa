"""Steady traffic from careful and careless producers, all of it in a ledger."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from pipeline.broker.config import client_config
from pipeline.messages import envelope
from tests.model import flows, writing
from tests.model.ledger import Ledger
from tests.model.traffic import Traffic, message_of, record_of
from tests.support.deployment import eventually

PLANS = {"default": {}, "brief": {"retention_days": 10}, "few": {"max_keys": 12}, "counting": {}}
# Each record carries one more than the latest did, so one lost, doubled or misplaced changes all that follow.
_COUNTING = [
    ("latest", {"before": "count"}),
    ("set", {"count": ("+", ("coalesce", ("latest", "before"), ("literal", 0)), ("literal", 1))}),
    *flows.DEFAULT_STEPS,
]
_TICK_SECONDS = 0.1
LONGEST_LOAD_SECONDS = 5400


class ForwardingLedger(Ledger):
    """A message sent to another partition takes its turn when it reaches its home, which Kafka can tell."""

    def __init__(self, deployment, plans=None):
        super().__init__(deployment, plans)
        self.forwardings = {}
        """For each forwarded message, by its arrival: its first place in each partition it was sent to."""
        self.forwarded_again = 0

    def in_arrival_order(self):
        self._read_envelopes()

        def turn(entry):
            return max(self.forwardings.get(entry.arrival, {}).values(), default=entry.arrival)

        return sorted(self.entries, key=turn)

    def _read_envelopes(self):
        self.forwarded_again = 0
        for message in self._topic():
            if message.value().startswith(envelope.MARKER):
                held = msgspec.msgpack.decode(message.value().removeprefix(envelope.MARKER))
                arrivals = zip(held["arrivals_ms"], held["partitions"], held["offsets"], strict=True)
                for place, arrival in enumerate(arrivals):
                    turn = message.timestamp()[1], message.partition(), message.offset(), place
                    first = self.forwardings.setdefault(arrival, {}).setdefault(message.partition(), turn)
                    self.forwarded_again += first != turn

    def _topic(self):
        name, unread = self.deployment.topic(), set(range(self.deployment.partitions()))
        config = {"group.id": "ledger", "enable.auto.commit": False, "enable.partition.eof": True}
        quick = {"fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 10}
        with Consumer(client_config(self.deployment.settings) | config | quick) as consumer:
            consumer.assign([TopicPartition(name, partition, OFFSET_BEGINNING) for partition in unread])
            while unread:
                message = consumer.poll(60)
                assert message is not None
                if message.error() is None:
                    yield message
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())


class Load:
    """Sends from a thread of its own while it is entered."""

    def __init__(self, deployment, seed, messages_a_second=150):
        self.ledger = ForwardingLedger(deployment, PLANS)
        self.ledger.save_flow("counting", "root", writing.flow_of(_COUNTING))
        self._traffic, self._rng = Traffic(seed, PLANS), random.Random(seed)
        self._messages_a_tick = round(messages_a_second * _TICK_SECONDS)
        self._late_ms = time.time_ns() // 10**6 - 600_000  # A newer reading would stop the counting flow.
        self._ticks, self._stop = 0, threading.Event()

    def __enter__(self):
        self._stop.clear()
        self._sending = ThreadPoolExecutor(1).submit(self._send)
        eventually(lambda: self.ledger.entries or self._sending.done(), 150, "the first acknowledgement")
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        if not failure:
            self.stop()

    def stop(self):
        """Returns once Kafka has acknowledged all that was sent."""
        self._stop.set()
        self._sending.result()

    def _send(self):
        ledger, deadline = self.ledger, time.monotonic() + LONGEST_LOAD_SECONDS
        careful, careless = (
            ledger.new_producer(partitioner=name, topic_metadata_refresh_interval_ms=1000)
            for name in ("murmur2_random", "consistent_random")
        )
        while not self._stop.wait(_TICK_SECONDS) and time.monotonic() < deadline:
            messages = self._traffic.messages(self._messages_a_tick) + self._with_new_keys()
            ledger.send(messages[3:], producer=careful, flush=False)
            ledger.send(messages[:2], producer=careless, flush=False)
            ledger.send(messages[2:3], producer=careless, key=lambda _: None, flush=False)
        for producer in careful, careless:
            ledger.send([], producer=producer)

    def _with_new_keys(self):
        """Once a second, several devices bring the same new key."""
        self._ticks += 1
        if self._ticks % 10:
            return []
        record = record_of(self._late_ms + self._ticks, {f"new-{self._ticks}": 1, "a": 2})
        return [
            message_of(device, [record], org) for org, device in self._rng.sample(self._traffic.devices, 8)
        ]

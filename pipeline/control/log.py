"""The control log. Kafka puts events in one order; ClickHouse keeps what they decided.

A process saves an event's records before it acts on them. So nothing that was ever used is lost with Kafka's
data, and a new control topic simply carries on from the last saved record.
"""

import logging
import threading

import msgspec

from pipeline.broker.delivery import Outgoing, SyncProducer
from pipeline.broker.reader import Reader
from pipeline.broker.topics import CONTROL, Topics
from pipeline.control.decisions import decide
from pipeline.control.events import Event
from pipeline.control.state import ControlState
from pipeline.errors import NotFound, Refused, Unavailable
from pipeline.settings import Settings
from pipeline.store.clickhouse import Store
from pipeline.store.control_records import ControlRecord, load_control_records, save_control_records

log = logging.getLogger(__name__)

_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
_LOST_EVENTS = "the control topic has lost events: delete it, then run `tidemark migrate`"


def encoded_event(event: Event) -> bytes:
    """Raises `Refused` for a field that is out of its range."""
    value = msgspec.json.encode(event)
    try:
        _DECODER.decode(value)
    except msgspec.ValidationError as error:
        raise Refused(str(error).replace("`$.", "`").replace("`org.", "`")) from None
    return value


class ControlLog:
    """Safe to share between threads. Calls block, and raise `Unavailable` in an outage."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.state = ControlState()
        """As of the last `sync` or `submit`."""
        self._settings = settings
        self.store = store
        self.topics = Topics(settings)
        self._producer = SyncProducer(settings)
        self._reader: Reader | None = None
        self._topic_id = ""
        self._lock = threading.RLock()

    def sync(self) -> ControlState:
        """Take in every event that Kafka had acknowledged when this was called."""
        with self._lock:
            self._catch_up()
            return self.state

    def seems_current(self) -> bool:
        """Without a request or a wait. Only `sync` can tell for sure, or notice an outage."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self._reader is not None and self._reader.seems_to_end_at(
                self.state.sequence + 1 - self.state.topics[self._topic_id]
            )
        finally:
            self._lock.release()

    def submit(self, event: Event) -> list[ControlRecord]:
        """Append the event, and return its records once they are saved: none if it was refused."""
        value = encoded_event(event)
        with self._lock:
            self._catch_up()
            topic_id = self._topic_id
            (offset,) = self._producer.deliver(CONTROL, [Outgoing(0, value)])
            records = self._catch_up()
            if topic_id != self._topic_id:
                raise Unavailable("the control topic was replaced during a change")
            return [record for record in records if record.sequence == self.state.topics[topic_id] + offset]

    def close(self) -> None:
        with self._lock:
            if self._reader:
                self._reader.close()
            self._reader = None

    def _catch_up(self) -> list[ControlRecord]:
        end = self.topics.end_offsets(CONTROL, [0])[0]
        topic_id = self.topics.describe(CONTROL).id
        if self._reader is None or topic_id != self._topic_id:
            self._reader = self._open(topic_id)
            end = self.topics.end_offsets(CONTROL, [0])[0]
        first = self.state.topics[topic_id]
        if end < self.state.sequence + 1 - first:
            raise Unavailable(_LOST_EVENTS)
        decided = []
        try:
            for message in self._reader.read(self.state.sequence + 1 - first, end):
                decided += self._take(message.value() or b"", self.state.sequence + 1, message.timestamp()[1])
        except NotFound:  # Or the topic was replaced just now, which the next call will see.
            raise Unavailable(_LOST_EVENTS) from None
        return decided

    def _open(self, topic_id: str) -> Reader:
        self.close()
        state = ControlState.of(load_control_records(self.store))
        if topic_id not in state.topics:
            self.topics.require_append_time(CONTROL)
            start = ControlRecord("topic", name=topic_id, sequence=state.sequence + 1)
            save_control_records(self.store, [start])
            state.apply(start)
        self.state, self._topic_id = state, topic_id
        return Reader(self._settings, CONTROL)

    def _take(self, value: bytes, sequence: int, at_ms: int) -> list[ControlRecord]:
        try:
            records = decide(self.state, _DECODER.decode(value), sequence, at_ms)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("control event %d is unreadable and does nothing: %s", sequence, error)
            records = []
        if records:
            save_control_records(self.store, records)
        for record in records:
            self.state.apply(record)
        self.state.sequence = sequence
        return records

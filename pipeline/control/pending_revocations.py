"""Look past the control state for events that take access away, with Kafka alone.

The control log acts on an event only once ClickHouse has its records, so in an outage it stops at the first.
"""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from pipeline.broker.reader import Reader
from pipeline.broker.topics import CONTROL, Topics
from pipeline.control.events import DeleteDevice, Revoke
from pipeline.control.log import ControlLog
from pipeline.errors import NotFound, Unavailable
from pipeline.settings import Settings

_DECODER: msgspec.json.Decoder[Revoke | DeleteDevice] = msgspec.json.Decoder(Revoke | DeleteDevice)
_CANNOT_TELL = "ClickHouse is unavailable, and the control topic was replaced or has lost events"


class Ahead(NamedTuple):
    """What the control topic takes away, and the state may not show yet."""

    revoked_ids: set[str]
    deleted_devices: set[tuple[str, str]]
    """Organisations and device ids."""


class PendingRevocations:
    """For one thread at a time."""

    def __init__(self, settings: Settings, control: ControlLog) -> None:
        self._settings, self._control, self._topics = settings, control, Topics(settings)
        self._reader: Reader | None = None
        self._topic_id = ""
        self._read_through = 0
        self._found: dict[int, Revoke | DeleteDevice] = {}
        """By sequence number."""

    def look(self) -> Ahead:
        """As far as Kafka had acknowledged when this was called. Blocks, and raises `Unavailable`."""
        state = self._control.state
        applied = state.sequence
        end = self._topics.end_offsets(CONTROL, [0])[0]
        topic_id = self._topics.describe(CONTROL).id
        if topic_id not in state.topics:
            raise Unavailable(_CANNOT_TELL)
        if self._reader is None or topic_id != self._topic_id:
            if self._reader:
                self._reader.close()
            self._reader, self._topic_id = Reader(self._settings, CONTROL), topic_id
            self._read_through, self._found = 0, {}
        self._read(self._reader, state.topics[topic_id], max(applied, self._read_through) + 1, end)

        self._found = {sequence: event for sequence, event in self._found.items() if sequence > applied}
        events = self._found.values()
        return Ahead(
            {each for event in events if isinstance(event, Revoke) for each in event.ids},
            {(event.org, event.device) for event in events if isinstance(event, DeleteDevice)},
        )

    def _read(self, reader: Reader, first_sequence: int, start_sequence: int, end_offset: int) -> None:
        if end_offset < start_sequence - first_sequence:
            raise Unavailable(_CANNOT_TELL)
        messages = reader.read(start_sequence - first_sequence, end_offset)
        try:
            for sequence, message in enumerate(messages, start_sequence):
                with suppress(msgspec.DecodeError, UnicodeDecodeError):  # Any other kind of event.
                    self._found[sequence] = _DECODER.decode(message.value() or b"")
                self._read_through = sequence
        except NotFound:
            raise Unavailable(_CANNOT_TELL) from None

"""An envelope carries messages that have arrived once already: forwarded home, or replayed dead letters."""

from typing import Annotated

import msgspec

MARKER = b"tidemark\x00\x01"  # As long as a message's header, so that one look finds either.
MAX_MESSAGES = 1 << 16
REPLAYED = -1

Natural = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
Partition = Annotated[int, msgspec.Meta(ge=0, lt=2**16)]
Millis = Annotated[int, msgspec.Meta(ge=0, lt=2**42)]


class Envelope(msgspec.Struct):
    """The lists hold one entry a message."""

    values: Annotated[list[bytes], msgspec.Meta(min_length=1, max_length=MAX_MESSAGES)]
    partitions: list[Partition]
    offsets: list[Natural]
    arrivals_ms: list[Millis]
    """With `partitions` and `offsets`: where and when Kafka first appended each message."""
    judged_ms: list[Millis]
    """The time by which each is judged: its arrival, or that of its replay. 0 means this envelope's."""
    replays: dict[Natural, list[Natural]]
    """For each replayed message, by its place in the envelope: the records to take, or none for all."""
    source: Annotated[int, msgspec.Meta(ge=REPLAYED, lt=2**16)] = REPLAYED
    """The partition that forwards it."""
    generation: Natural = 0
    places: list[Natural] = []
    """Each message's place in `source`, ascending. A receiver skips those that it has taken."""
    follows: Natural | None = None
    """The last place in the envelope before, when a batch needs several. A receiver must not skip one."""

    def __post_init__(self) -> None:
        lists = [self.partitions, self.offsets, self.arrivals_ms, self.judged_ms]
        if self.source != REPLAYED:
            lists.append(self.places)
        if any(len(each) != len(self.values) for each in lists) or max(self.replays, default=0) >= len(
            self.values
        ):
            raise ValueError("its lists differ in length")

    def encode(self) -> bytes:
        return MARKER + msgspec.msgpack.encode(self)


def open_envelope(value: bytes) -> Envelope | None:
    """None for a value that only looks like an envelope, which then goes on as a bad message."""
    try:
        return msgspec.msgpack.decode(memoryview(value)[len(MARKER) :], type=Envelope)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None

"""Kafka's records as columns. Its clients would make a Python object of each."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.columns import Ints
from pipeline.messages.avro.arrays import ArrayReader

# Kafka puts a zigzag varint of its length before each record, as Avro does before a string.
_RECORDS = ArrayReader("string")


class RecordBatch(msgspec.Struct, gc=False):
    """Records of Kafka's format 2, decompressed. The broker checked them when it took them."""

    base_offset: int
    appended_ms: int
    messages: int
    records: bytes
    cut_bytes: int = 0
    """How much is missing from the last value, which was too long even for a dead letter."""


class Messages(NamedTuple):
    values: pa.Array
    """A tombstone's is empty."""
    size: Ints
    """Of each value as it was sent, which is more where it has been cut."""
    offset: Ints
    appended_ms: Ints


def messages_of(batches: Sequence[RecordBatch], starts: Ints) -> tuple[Ints, Messages]:
    """The messages from each batch's start offset on, and the batch that each is in."""
    base_offset, appended_ms, counts, cut_bytes = (
        np.fromiter(map(attrgetter(name), batches), np.int64)
        for name in ("base_offset", "appended_ms", "messages", "cut_bytes")
    )
    records = _RECORDS.read(int(counts.sum()), [batch.records for batch in batches])
    _, bounds, data = records.buffers()
    fields = _Fields(np.frombuffer(data, np.uint8), np.frombuffer(bounds, np.int32, len(records)))
    fields.skip(1)  # Attributes.
    fields.varint()  # The sender's timestamp.
    batch = np.repeat(np.arange(len(batches)), counts)
    offset = base_offset[batch] + fields.varint()
    fields.skip(fields.length())  # The key.
    size = fields.length()

    # Every other string of this array is a value, and the rest is what lies between them.
    cuts = np.append(np.stack([fields.at, fields.at + size], axis=1), len(data)).astype(np.int32)
    pieces = pa.Array.from_buffers(pa.binary(), 2 * len(size), [None, pa.py_buffer(cuts), data])
    cut = np.flatnonzero(cut_bytes)
    size[np.cumsum(counts)[cut] - 1] += cut_bytes[cut]
    rows = np.flatnonzero(offset >= starts[batch])
    return batch[rows], Messages(pieces.take(2 * rows), size[rows], offset[rows], appended_ms[batch[rows]])


class _Fields:
    """Reads the same field of every record at once."""

    def __init__(self, data: NDArray[np.uint8], starts: Ints) -> None:
        self.at = starts.astype(np.int64)
        self._data = data

    def skip(self, sizes: Ints | int) -> None:
        self.at += sizes

    def length(self) -> Ints:
        """Kafka writes -1 for a null."""
        return np.maximum(self.varint(), 0)

    def varint(self) -> Ints:
        zigzag, unfinished = np.zeros(len(self.at), np.int64), np.ones(len(self.at), bool)
        for shift in range(0, 64, 7):
            byte = self._data[self.at] * unfinished
            zigzag |= (byte & 0x7F).astype(np.int64) << shift
            self.at += unfinished
            if not (unfinished := byte > 0x7F).any():
                break
        return (zigzag >> 1) ^ -(zigzag & 1)

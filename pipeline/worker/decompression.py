"""Kafka's record batches, decompressed a bounded piece at a time. A few kilobytes can expand to gigabytes."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import pyarrow as pa
from aiokafka.codec import snappy_decode
from fastavro.io import binary_decoder, binary_encoder

from pipeline.broker.config import MAX_VALUE_BYTES
from pipeline.broker.records import RecordBatch

PIECE_BYTES = 1 << 20

_WHOLE_BYTES = 2 << 20  # The most that the topic takes uncompressed, so only compression can exceed it.
_USUAL_EXPANSION = 8
_SNAPPY = 2
_STREAMED = {1: "gzip", 3: "lz4", 4: "zstd"}

# Kafka's lengths and offsets are zigzag varints, as Avro's numbers are.
_Reader: Any = binary_decoder.BinaryDecoder
_Writer: Any = binary_encoder.BinaryEncoder


class Compressed(NamedTuple):
    base_offset: int
    end_offset: int
    appended_ms: int
    messages: int
    codec: int
    data: memoryview


def decompressed(batch: Compressed) -> Iterator[tuple[RecordBatch, int]]:
    """The batch, whole or in pieces, each with the offset that follows it."""
    stream, expected = _opened(batch), min(_USUAL_EXPANSION * len(batch.data), _WHOLE_BYTES)
    records = stream.read(expected)
    if len(records) == expected:  # Arrow allocates all that is asked for, so most is asked for only now.
        records += stream.read(_WHOLE_BYTES + 1 - expected)
    if len(records) <= _WHOLE_BYTES:
        yield RecordBatch(batch.base_offset, batch.appended_ms, batch.messages, records), batch.end_offset
    else:
        yield from _pieces(batch, _opened(batch))


def _opened(batch: Compressed) -> IO[bytes]:
    """Arrow cannot stream Snappy, which expands 22 times at most."""
    stream: IO[bytes] = pa.BufferReader(snappy_decode(batch.data) if batch.codec == _SNAPPY else batch.data)
    if batch.codec in _STREAMED:
        stream = pa.CompressedInputStream(stream, _STREAMED[batch.codec])
    return stream


def _pieces(batch: Compressed, stream: IO[bytes]) -> Iterator[tuple[RecordBatch, int]]:
    reader, piece, messages = _Reader(stream), io.BytesIO(), 0
    for place in range(batch.messages):
        size = reader.read_long()
        record, cut_bytes = (stream.read(size), 0) if size <= _WHOLE_BYTES else _shortened(stream, size)
        _Writer(piece).write_bytes(record)
        messages += 1
        last = place == batch.messages - 1
        if last or cut_bytes or piece.tell() >= PIECE_BYTES:
            end = batch.end_offset if last else batch.base_offset + _offset_delta(io.BytesIO(record)) + 1
            yield (
                RecordBatch(batch.base_offset, batch.appended_ms, messages, piece.getvalue(), cut_bytes),
                end,
            )
            piece, messages = io.BytesIO(), 0


def _offset_delta(record: "IO[bytes] | _Part") -> int:
    record.read(1)  # Attributes.
    reader = _Reader(record)
    reader.read_long()  # The sender's timestamp.
    delta: int = reader.read_long()
    return delta


def _shortened(stream: IO[bytes], size: int) -> tuple[bytes, int]:
    """The next record without its key and headers, and with only as much value as a dead letter holds."""
    rest = _Part(stream, size)
    delta, reader = _offset_delta(rest), _Reader(rest)
    rest.skip(reader.read_long())
    value_bytes = max(reader.read_long(), 0)
    value = rest.read(min(value_bytes, MAX_VALUE_BYTES))
    rest.skip(rest.left)

    writer = _Writer(record := io.BytesIO())
    for field in (0, 0, delta, -1):  # Attributes, the timestamp, the offset, and the length of a null key.
        writer.write_long(field)
    writer.write_bytes(value)
    writer.write_long(0)  # The number of headers.
    return record.getvalue(), value_bytes - len(value)


@dataclass
class _Part:
    """The next bytes of a stream that cannot tell its position."""

    stream: IO[bytes]
    left: int

    def read(self, size: int) -> bytes:
        self.left -= size
        return self.stream.read(size)

    def skip(self, size: int) -> None:
        for done in range(0, size, PIECE_BYTES):
            self.read(min(size - done, PIECE_BYTES))

"""The messages of one fetch as columns, before they are decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.broker.records import Messages, RecordBatch, messages_of
from pipeline.columns import Ints, Mask, as_numpy, offsets_of, spans
from pipeline.messages import envelope
from pipeline.messages.avro.decode import heads_of
from pipeline.messages.envelope import Envelope, open_envelope


class Span(NamedTuple):
    """Consecutive offsets of one partition, which include aborted messages and transaction markers."""

    partition: int
    start: int
    end: int
    newest_ms: int
    """The latest time that Kafka stamped on anything in them."""


class Slice(NamedTuple):
    """A span, as the consumer hands it over."""

    span: Span
    batches: list[RecordBatch]
    """The first may begin before the span."""
    messages: int
    size: int
    """About how many bytes of memory it takes."""


@dataclass(frozen=True)
class Fetched:
    """One row a message, with envelopes opened. Each partition's rows are in its order."""

    spans: list[Span]
    values: pa.Array
    heads: pa.DictionaryArray
    """Each value's first bytes, which tell its framing."""
    size: Ints
    """Of each value as it was sent. One that is far past the limit has been cut."""
    partition: Ints
    offset: Ints
    appended_ms: Ints
    """With `partition` and `offset`: where and when the message, or its envelope, was appended here."""
    place: Ints
    """Orders a partition's messages, also those that share an envelope."""
    first_partition: Ints
    first_offset: Ints
    arrival_ms: Ints
    judged_ms: Ints
    replays: dict[int, list[int]]
    """For replayed rows: the records to take, or none for all."""
    envelopes: list[tuple[int, Envelope]]
    """Each with its first row."""

    @staticmethod
    def of(values: pa.Array, partition: int, appended_ms: int, start: int = 0) -> "Fetched":
        """As if Kafka had appended these values together."""
        count = len(values)
        messages = Messages(
            values,
            as_numpy(pc.binary_length(values)).astype(np.int64),
            start + np.arange(count),
            np.full(count, appended_ms),
        )
        return _fetched(
            [Span(partition, start, start + count, appended_ms)], np.full(count, partition), messages
        )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def replayed(self) -> Mask:
        replayed = np.zeros(len(self), bool)
        replayed[list(self.replays)] = True
        return replayed

    def take(self, rows: Ints) -> "Fetched":
        """Some messages, in ascending order, without the spans and envelopes that they came in."""
        columns: dict[str, Any] = {
            field.name: column.take(rows)
            for field in fields(Fetched)
            if isinstance(column := getattr(self, field.name), np.ndarray | pa.Array)
        }
        replayed = np.flatnonzero(self.replayed[rows]).tolist()
        return Fetched(
            **columns, spans=[], replays={at: self.replays[rows[at]] for at in replayed}, envelopes=[]
        )

    def between(self, start: int, end: int, spans: list[Span]) -> "Fetched":
        """The rows from `start` to `end`, which must be all that the spans hold."""
        envelopes = [(row - start, opened) for row, opened in self.envelopes if start <= row < end]
        return replace(self.take(np.arange(start, end)), spans=spans, envelopes=envelopes)


def unpack(slices: Sequence[Slice]) -> Fetched:
    """It empties the slices' batches, whose memory the decoder then reuses."""
    lengths = [len(piece.batches) for piece in slices]
    batch, messages = messages_of(
        [batch for piece in slices for batch in piece.batches],
        np.repeat([piece.span.start for piece in slices], lengths),
    )
    partition = np.repeat([piece.span.partition for piece in slices], lengths)[batch]
    for piece in slices:
        piece.batches.clear()
    return _fetched([piece.span for piece in slices], partition, messages)


def _fetched(covered: list[Span], partition: Ints, messages: Messages) -> Fetched:
    values, size, offset, appended_ms = messages
    heads = heads_of(values)
    values, counts, envelopes = _with_envelopes_opened(values, heads)
    size, partition, offset, appended_ms = (
        np.repeat(each, counts) for each in (size, partition, offset, appended_ms)
    )
    first_partition, first_offset, arrival_ms, judged_ms = map(
        np.copy, (partition, offset, appended_ms, appended_ms)
    )
    replays: dict[int, list[int]] = {}
    for start, opened in envelopes:
        rows = slice(start, start + len(opened.values))
        size[rows] = as_numpy(pc.binary_length(values[rows]))
        first_partition[rows], first_offset[rows] = opened.partitions, opened.offsets
        arrival_ms[rows], judged_ms[rows] = opened.arrivals_ms, opened.judged_ms
        replays |= {start + row: records for row, records in opened.replays.items()}
    return Fetched(
        spans=covered,
        values=values,
        heads=heads_of(values) if envelopes else heads,
        size=size,
        partition=partition,
        offset=offset,
        appended_ms=appended_ms,
        place=offset * envelope.MAX_MESSAGES + spans(np.zeros_like(counts), counts),
        first_partition=first_partition,
        first_offset=first_offset,
        arrival_ms=arrival_ms,
        judged_ms=np.where(judged_ms == 0, appended_ms, judged_ms),
        replays=replays,
        envelopes=envelopes,
    )


def _with_envelopes_opened(
    values: pa.Array, heads: pa.DictionaryArray
) -> tuple[pa.Array, Ints, list[tuple[int, Envelope]]]:
    """The values with each envelope's in its place, how many each original gave, and the envelopes."""
    counts = np.ones(len(values), np.int64)
    marked = np.flatnonzero(as_numpy(pc.equal(heads.dictionary, envelope.MARKER).take(heads.indices)))
    envelopes = {row: opened for row in marked.tolist() if (opened := open_envelope(values[row].as_py()))}
    parts, done = list[pa.Array](), 0
    for row, opened in envelopes.items():
        parts += values[done:row], pa.array(opened.values, pa.binary())
        counts[row], done = len(opened.values), row + 1
    unpacked = pa.concat_arrays([*parts, values[done:]]) if parts else values
    starts = offsets_of(counts)
    return unpacked, counts, [(int(starts[row]), opened) for row, opened in envelopes.items()]

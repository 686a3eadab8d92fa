"""A fetch's messages, decoded and validated. This needs no state, so it runs ahead of the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.broker.records import Batch, messages_of
from pipeline.columns import Ints, Mask, as_numpy, offsets_of, spans
from pipeline.messages import envelope
from pipeline.messages.avro.decode import Registered, decode, heads_of
from pipeline.messages.envelope import Envelope, open_envelope
from pipeline.messages.refusals import Refusal
from pipeline.messages.validate import Validated, validate


class Slice(NamedTuple):
    """Consecutive messages of one partition."""

    partition: int
    start: int
    end: int
    """The offsets covered, which include aborted messages and transaction markers."""
    newest_ms: int
    """The latest time that Kafka stamped on anything in the range."""
    batches: list[Batch]
    """The first may begin before `start`."""
    messages: int
    size: int
    """About how many bytes of memory it takes."""


@dataclass(frozen=True)
class DecodedBatch:
    """One row a message, with envelopes unpacked. Each partition's rows are in its order."""

    values: pa.Array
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
    messages: pa.RecordBatch
    undecodable: list[Refusal]
    valid: Validated

    def __len__(self) -> int:
        return len(self.values)

    @property
    def replayed(self) -> Mask:
        replayed = np.zeros(len(self), bool)
        replayed[list(self.replays)] = True
        return replayed


def read_slices(slices: Sequence[Slice], registered: Registered | None = None) -> DecodedBatch:
    """It empties the slices' batches, whose memory the decoder then reuses."""
    lengths = [len(piece.batches) for piece in slices]
    batch, (values, offset, appended_ms) = messages_of(
        [batch for piece in slices for batch in piece.batches],
        np.repeat([piece.start for piece in slices], lengths),
    )
    partition = np.repeat([piece.partition for piece in slices], lengths)[batch]
    for piece in slices:
        piece.batches.clear()

    heads = heads_of(values)
    values, counts, envelopes = _unpacked(values, heads)
    partition, offset, appended_ms = (np.repeat(each, counts) for each in (partition, offset, appended_ms))
    place = offset * envelope.MAX_MESSAGES + spans(np.zeros_like(counts), counts)
    first_partition, first_offset, arrival_ms, judged_ms = map(
        np.copy, (partition, offset, appended_ms, appended_ms)
    )
    replays: dict[int, list[int]] = {}
    for start, opened in envelopes:
        rows = slice(start, start + len(opened.values))
        first_partition[rows], first_offset[rows] = opened.partitions, opened.offsets
        arrival_ms[rows], judged_ms[rows] = opened.arrivals_ms, opened.judged_ms
        replays |= {start + row: records for row, records in opened.replays.items()}
    judged_ms = np.where(judged_ms == 0, appended_ms, judged_ms)

    messages, undecodable = decode(values, registered, None if envelopes else heads)
    return DecodedBatch(
        values=values,
        partition=partition,
        offset=offset,
        appended_ms=appended_ms,
        place=place,
        first_partition=first_partition,
        first_offset=first_offset,
        arrival_ms=arrival_ms,
        judged_ms=judged_ms,
        replays=replays,
        envelopes=envelopes,
        messages=messages,
        undecodable=undecodable,
        valid=validate(messages, judged_ms),
    )


def _unpacked(
    values: pa.Array, heads: pa.DictionaryArray
) -> tuple[pa.Array, Ints, list[tuple[int, Envelope]]]:
    """The values with each envelope's in its place, how many each original gave, and the envelopes."""
    counts = np.ones(len(values), np.int64)
    marked = np.flatnonzero(
        as_numpy(pc.equal(heads.dictionary, envelope.MARKER).take(heads.indices))
    ).tolist()
    envelopes = {row: opened for row in marked if (opened := open_envelope(values[row].as_py()))}
    parts, done = list[pa.Array](), 0
    for row, opened in envelopes.items():
        parts += values[done:row], pa.array(opened.values, pa.binary())
        counts[row], done = len(opened.values), row + 1
    unpacked = pa.concat_arrays([*parts, values[done:]]) if parts else values
    starts = offsets_of(counts)
    return unpacked, counts, [(int(starts[row]), opened) for row, opened in envelopes.items()]

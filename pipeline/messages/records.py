"""A batch of records as columns: the form in which they travel from validation to the store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, Mask, offsets_of, spans, stable_order


@dataclass(frozen=True)
class Points:
    """Data points in long form, grouped by record."""

    record: Ints
    """Each point's row in `Records`, ascending."""
    key: Ints
    """Each point's place in `Records.keys`."""
    value: pa.Array
    """Finite doubles for numbers; JSON text for all other types."""

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """All the parts' points, grouped by record again."""
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        record = np.concatenate([part.record for part in filled])
        order = stable_order(record)
        key = np.concatenate([part.key for part in filled])
        return cls(record[order], key[order], pa.concat_arrays([part.value for part in filled]).take(order))

    def __len__(self) -> int:
        return len(self.record)

    def counts(self, records: int) -> Ints:
        """How many points each record has."""
        return np.concatenate([self._counts, np.zeros(records - len(self._counts), np.int64)])

    @cached_property
    def _counts(self) -> Ints:
        return np.bincount(self.record)

    def filter(self, keep: Mask) -> Self:
        if keep.all():
            return self
        return replace(self, record=self.record[keep], key=self.key[keep], value=self.value.filter(keep))

    def of_records(self, rows: Ints, records: int) -> Self:
        """The points of these rows, with the rows numbered anew from 0."""
        counts = self.counts(records)
        taken = spans(offsets_of(counts)[rows], counts[rows])
        record = np.repeat(np.arange(len(rows)), counts[rows])
        return replace(self, record=record, key=self.key[taken], value=self.value.take(taken))

    def between(self, start: int, end: int) -> Self:
        """`of_records` for a range of rows, at a cost that depends on the range alone."""
        first, last = np.searchsorted(self.record, [start, end])
        record = self.record[first:last] - start
        return replace(self, record=record, key=self.key[first:last], value=self.value[first:last])


@dataclass(frozen=True)
class Records:
    """Valid records. A key stands at most once in a record, among its numbers and its others together."""

    message: Ints
    """Each record's row in the batch's messages."""
    index: Ints
    """Each record's place in its message."""
    ts: Ints
    """Epoch milliseconds."""
    keys: pa.Array
    """Distinct key names. Some may be unused."""
    numbers: Points
    others: Points

    def __len__(self) -> int:
        return len(self.ts)

    def counts(self) -> Ints:
        """How many points each record has."""
        return self.numbers.counts(len(self)) + self.others.counts(len(self))

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            message=self.message[rows],
            index=self.index[rows],
            ts=self.ts[rows],
            numbers=self.numbers.of_records(rows, len(self)),
            others=self.others.of_records(rows, len(self)),
        )

    def between(self, start: int, end: int) -> Self:
        return replace(
            self,
            message=self.message[start:end],
            index=self.index[start:end],
            ts=self.ts[start:end],
            numbers=self.numbers.between(start, end),
            others=self.others.between(start, end),
        )

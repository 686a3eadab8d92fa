"""A batch of records as columns: the form in which they travel from validation to the store."""

from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from pipeline.columns import Ints
from pipeline.messages.points import Points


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

    def packed(self) -> Self:
        return replace(self, numbers=self.numbers.packed(len(self)), others=self.others.packed(len(self)))

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            message=self.message[rows],
            index=self.index[rows],
            ts=self.ts[rows],
            numbers=self.numbers.packed(len(self)).take(rows),
            others=self.others.packed(len(self)).take(rows),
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

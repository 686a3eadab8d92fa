"""A run of a file's rows, in the one form that every format is read into."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, Mask, as_numpy, owners
from pipeline.messages.limits import Reason

CHUNK_BYTES = 4 << 20
STEP_ROWS = 512
"""Rows taken at a time from a reader that cannot be asked for a number of bytes."""


class RefusedRow(NamedTuple):
    line: int
    reason: Reason
    detail: str


class Entries(NamedTuple):
    """Named values that differ from row to row."""

    row: Ints
    name: pa.DictionaryArray
    """Its dictionary may hold names that no entry has."""
    value: pa.Array

    @classmethod
    def of_maps(cls, maps: pa.MapArray) -> Self:
        offsets = as_numpy(maps.offsets)
        entries = maps.values[offsets[0] : offsets[-1]]
        names = entries.field(0).cast(pa.string()).dictionary_encode()
        return cls(owners(np.diff(offsets)), names, entries.field(1))

    def names(self) -> list[str]:
        """In order of first appearance."""
        names: list[str] = self.name.unique().to_pylist()
        return names

    def called(self, names: Iterable[str]) -> Mask:
        wanted = pc.is_in(self.name.dictionary, pa.array(names, pa.string()))
        return as_numpy(wanted).take(as_numpy(self.name.indices))

    def filter(self, keep: Mask) -> "Entries":
        if keep.all():
            return self
        mask = pa.array(keep)
        return Entries(self.row[keep], self.name.filter(mask), self.value.filter(mask))


_NO_TEXTS = pa.array([], pa.string())
NO_ENTRIES = Entries(np.empty(0, np.int64), _NO_TEXTS.dictionary_encode(), _NO_TEXTS)


@dataclass
class Chunk:
    line: Ints
    """Where each row starts in the file, from 1."""
    progress: float
    """The share of the file that has been read."""
    columns: dict[str, pa.Array] = field(default_factory=dict)
    members: Entries = NO_ENTRIES
    """The members of JSON objects, as JSON text. They count as columns."""
    values: list[Entries] = field(default_factory=list)
    """Values that the file sets apart from its columns, so that a key may be called `ts` or `device`."""
    json_values: list[Entries] = field(default_factory=list)
    """The same, as JSON text."""
    envelopes: pa.StructArray | None = None
    """The `kind` and `metadata` of each row, in a file of whole messages."""
    refused: list[RefusedRow] = field(default_factory=list)

    def names(self) -> list[str]:
        return [*self.columns, *self.members.names()]

    def member(self, name: str) -> pa.Array:
        """Each row's member of this name as JSON text, or null."""
        found = np.flatnonzero(self.members.called([name]))
        place = np.full(len(self.line), -1)
        place[self.members.row[found]] = found
        return self.members.value.take(pa.array(place, mask=place < 0))


@dataclass
class Source:
    format: str
    place: str
    """What `Chunk.line` counts: lines, or rows in a file that has no lines."""
    chunks: Iterator[Chunk]
    typed: bool = True
    """False when every cell is text, whose type is still to be decided."""
    notes: list[str] = field(default_factory=list)
    time_heading: str = ""
    """All that the header says above the times. Loggers put the date order and the offset there."""

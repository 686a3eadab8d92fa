"""One type's data points for a batch of records: in long form, or packed by layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.columns import (
    Ints,
    Mask,
    as_numpy,
    as_strings,
    encoded,
    offsets_of,
    owners,
    spans,
    stable_order,
    take_lists,
)


@dataclass(eq=False)
class Points:
    """Data points in long form, grouped by record."""

    record: Ints
    """Each point's row in `Records`, ascending."""
    key: Ints
    """Each point's place in `Records.keys`."""
    value: pa.Array
    """Finite doubles for numbers; JSON text for all other types."""

    @staticmethod
    def merged(parts: Sequence["Points"]) -> "Points":
        """All the parts' points, grouped by record again."""
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        record = np.concatenate([part.record for part in filled])
        order = stable_order(record)
        key = np.concatenate([part.key for part in filled])
        value = pa.concat_arrays([part.value for part in filled])
        return Points(record[order], key[order], value.take(order))

    def __len__(self) -> int:
        return len(self.value)

    def counts(self, records: int) -> Ints:
        """How many points each record has."""
        return np.bincount(self.record, minlength=records)

    def with_values(self, value: pa.Array) -> "Points":
        """In the same form, which `dataclasses.replace` could not keep."""
        return Points(self.record, self.key, value)

    def filter(self, keep: Mask) -> "Points":
        return self if keep.all() else Points(self.record[keep], self.key[keep], self.value.filter(keep))

    def between(self, start: int, end: int) -> "Points":
        """The points of a range of rows, numbered anew from 0, at a cost that depends on the range alone."""
        first, last = np.searchsorted(self.record, [start, end])
        return Points(self.record[first:last] - start, self.key[first:last], self.value[first:last])

    def packed(self, records: int) -> "Packed":
        layout, distinct = encoded(as_strings(self.key, offsets_of(self.counts(records))))
        _, bounds, keys = distinct.buffers()
        offsets = np.frombuffer(bounds, np.int64, len(distinct) + 1) // self.key.itemsize
        layouts = Layouts(np.diff(offsets), np.frombuffer(keys, self.key.dtype, offsets[-1]))
        return Packed(layout, layouts, self.value)


class Layouts(NamedTuple):
    """Lists of keys."""

    counts: Ints
    key: Ints
    """The lists, end to end."""

    def take(self, chosen: Ints) -> "Layouts":
        return Layouts(self.counts[chosen], take_lists(self.key, self.counts, chosen))


class Packed(Points):
    """Records with the same keys in the same order share a layout, so that work on keys is done once.

    A fleet has few layouts. The long form is made only if something asks for it.
    """

    def __init__(self, layout: Ints, layouts: Layouts, value: pa.Array) -> None:
        self.layout, self.layouts, self.value = layout, layouts, value
        self.sizes: Ints = layouts.counts[layout]

    @cached_property
    def record(self) -> Ints:  # type: ignore[override]
        return owners(self.sizes)

    @cached_property
    def key(self) -> Ints:  # type: ignore[override]
        return self.for_each_point(self.layouts.key)

    def for_each_point(self, of_layouts: NDArray[Any]) -> NDArray[Any]:
        """Spread out an array that has one entry for each of `layouts.key`."""
        return take_lists(of_layouts, self.layouts.counts, self.layout)

    def counts(self, records: int) -> Ints:
        return self.packed(records).sizes

    def with_values(self, value: pa.Array) -> "Packed":
        return Packed(self.layout, self.layouts, value)

    def packed(self, records: int) -> "Packed":
        assert records == len(self.layout), "these are other records' points"
        return self

    def take(self, rows: Ints) -> "Packed":
        """The points of these rows, with the rows numbered anew from 0."""
        if pa.types.is_floating(self.value.type):
            value = pa.array(take_lists(as_numpy(self.value), self.sizes, rows))
        else:
            value = self.value.take(spans(offsets_of(self.sizes)[rows], self.sizes[rows]))
        return Packed(self.layout[rows], self.layouts, value)

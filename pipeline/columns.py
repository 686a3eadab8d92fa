"""The few array operations that batch code is written in."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]


def offsets_of(counts: Ints) -> Ints:
    """Where each group starts, and where the last one ends: [2, 0, 3] gives [0, 2, 2, 5]."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def owners(counts: Ints) -> Ints:
    """The group of each element: [2, 0, 3] gives [0, 0, 2, 2, 2]."""
    return np.repeat(np.arange(len(counts)), counts)


def spans(starts: Ints, counts: Ints) -> Ints:
    """Ranges laid end to end: starts [10, 20] and counts [2, 3] give [10, 11, 20, 21, 22]."""
    offsets = offsets_of(counts)
    ranges = np.repeat(starts - offsets[:-1], counts)
    ranges += np.arange(offsets[-1])
    return ranges


def as_strings(items: NDArray[Any], offsets: Ints) -> pa.Array:
    """Lists as strings of bytes, without a copy. Arrow then hashes or moves each list in one piece."""
    bounds = np.multiply(offsets, items.itemsize, dtype=np.int64)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(np.ascontiguousarray(items))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def take_lists(items: NDArray[Any], counts: Ints, chosen: Ints) -> NDArray[Any]:
    """Some of the lists that lie end to end in `items`, end to end again."""
    return np.frombuffer(as_strings(items, offsets_of(counts)).take(chosen).buffers()[2], items.dtype)


def run_starts(*columns: NDArray[Any]) -> Mask:
    """True for each row that differs from the one before it."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def rank_in_run(starts: Mask) -> Ints:
    """Each row's place in its run, from 0."""
    rows = np.arange(len(starts))
    return rows - np.maximum.accumulate(np.where(starts, rows, 0))


def stable_order(codes: Ints) -> Ints:
    """A stable argsort of non-negative codes."""
    bits = len(codes).bit_length()
    if int(codes.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(codes, kind="stable")
    # NumPy sorts values with SIMD, several times faster than it sorts indices.
    packed = np.left_shift(codes, bits, dtype=np.int64)
    packed |= np.arange(len(codes))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def order_by_time(group: Ints, ts: Ints) -> Ints:
    """A stable argsort by group and then by timestamp, for up to 2^21 groups over a century."""
    since = ts - ts.min(initial=np.iinfo(np.int64).max)
    return stable_order(group * (since.max(initial=0) + 1) + since)


def as_numpy(array: pa.Array) -> NDArray[Any]:
    result: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return result


def encoded(array: pa.Array) -> tuple[Ints, pa.Array]:
    """A code for each value, and the distinct values in order of first appearance."""
    dictionary = array.dictionary_encode()
    return as_numpy(dictionary.indices).astype(np.int64), dictionary.dictionary


def grouped(codes: Ints) -> tuple[Ints, Ints]:
    """A group for each code, numbered in order of first appearance, and each group's first row."""
    if codes.min(initial=0) < 0 or codes.max(initial=0) > len(codes):  # Too sparse to index a table.
        codes, _ = encoded(pa.array(codes))
    table = np.full(int(codes.max(initial=0)) + 1, len(codes))
    np.minimum.at(table, codes, np.arange(len(codes)))
    first = np.sort(table[table < len(codes)])
    table[codes[first]] = np.arange(len(first))
    return table.take(codes), first


def grown(array: NDArray[Any], size: int, fill: float) -> NDArray[Any]:
    """The array if it is long enough, or else a longer copy with some room to spare."""
    if len(array) >= size:
        return array
    longer = np.full(size + size // 8, fill, array.dtype)
    longer[: len(array)] = array
    return longer


def blanks(kind: pa.DataType, count: int) -> pa.Array:
    """Zeros, empty texts, empty lists or empty maps."""
    nulls = pa.nulls(count, kind)  # All of its buffers are zeroed, so it needs only to lose its null mask.
    children = [nulls.values] if pa.types.is_nested(kind) else None
    return pa.Array.from_buffers(kind, count, [None, *nulls.buffers()[1 : kind.num_buffers]], 0, 0, children)

"""Values of every type in one array of 8-byte cells."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.columns import Floats, Ints, as_numpy, encoded, grown

# No stored number is a NaN, so a NaN's spare bits are free to point at a text.
_NAN = np.uint64(0x7FF8 << 48)
_SPARE_BYTES = 8 << 20


class Texts:
    """The JSON texts that cells point at, laid out as one Arrow array that can grow."""

    def __init__(self) -> None:
        self._offsets = np.zeros(1, np.int64)
        self._bytes = np.zeros(0, np.uint8)
        self._count = 0
        self._size_in_use = 0

    def cells(self, texts: pa.Array) -> Floats:
        codes, distinct = encoded(texts)
        cells = (_NAN | (codes + self._count).astype(np.uint64)).view(np.float64)
        self._append(distinct)
        return cells

    def read(self, cells: Floats) -> pa.Array:
        """The text of each cell, or null for a number."""
        places = pa.array(cells.view(np.uint64) ^ _NAN, mask=~np.isnan(cells))
        return self._array().take(places).cast(pa.string())

    def sizes(self, cells: Floats) -> Ints:
        """The length of each cell's text, or 0 for a number."""
        places = np.where(np.isnan(cells), cells.view(np.uint64) ^ _NAN, 0).astype(np.int64)
        sizes: Ints = self._offsets[places + np.isnan(cells)] - self._offsets[places]
        return sizes

    @property
    def wasteful(self) -> bool:
        return self.size_bytes > 2 * self._size_in_use + _SPARE_BYTES

    def keep_only(self, *holders: NDArray[np.float64]) -> None:
        """Free every text that these arrays do not point at, and repoint their cells."""
        pointers = [np.flatnonzero(np.isnan(cells)) for cells in holders]
        places = [cells[at].view(np.uint64) ^ _NAN for cells, at in zip(holders, pointers, strict=True)]
        used = np.zeros(self._count, bool)
        for each in places:
            used[each] = True
        kept = self._array().filter(used)
        moved = (np.cumsum(used) - 1).astype(np.uint64)
        for cells, at, each in zip(holders, pointers, places, strict=True):
            cells[at] = (_NAN | moved[each]).view(np.float64)
        self._offsets, self._bytes, self._count = np.zeros(1, np.int64), np.zeros(0, np.uint8), 0
        self._append(kept)
        self._size_in_use = self.size_bytes

    @property
    def size_bytes(self) -> int:
        return int(self._offsets[self._count]) + self._count * self._offsets.itemsize

    def _append(self, texts: pa.Array) -> None:
        """For an array that is no slice of another."""
        if not len(texts):
            return
        ends = self._offsets[self._count] + np.cumsum(as_numpy(pc.binary_length(texts)), dtype=np.int64)
        start, count = self._offsets[self._count], self._count + len(texts)
        self._offsets, self._bytes = grown(self._offsets, count + 1, 0), grown(self._bytes, ends[-1], 0)
        self._offsets[self._count + 1 : count + 1] = ends
        self._bytes[start : ends[-1]] = np.frombuffer(texts.buffers()[2], np.uint8, ends[-1] - start)
        self._count = count

    def _array(self) -> pa.Array:
        return pa.LargeStringArray.from_buffers(self._count, *map(pa.py_buffer, (self._offsets, self._bytes)))


def cells_of(numbers: pa.Array, texts: pa.Array, pool: Texts) -> Floats:
    """Cells for rows as ClickHouse holds them: a number, unless the text is not empty."""
    cells: Floats = as_numpy(numbers).copy()
    is_text = as_numpy(pc.not_equal(texts, ""))
    cells[is_text] = pool.cells(texts.filter(is_text))
    return cells

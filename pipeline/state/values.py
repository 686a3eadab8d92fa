"""Values of every type in one array of 8-byte cells."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.columns import Floats, as_numpy, encoded

# No stored number is a NaN, so a NaN's spare bits are free to point at a text.
_NAN = np.uint64(0x7FF8 << 48)
_SPARE_BYTES = 8 << 20


class Texts:
    """The JSON texts that cells point at."""

    def __init__(self) -> None:
        self._chunks: list[pa.Array] = []
        self._count = 0
        self._bytes = 0
        self._bytes_in_use = 0

    def cells(self, texts: pa.Array) -> Floats:
        codes, distinct = encoded(texts)
        cells = (_NAN | (codes + self._count).astype(np.uint64)).view(np.float64)
        if len(distinct):
            self._chunks.append(distinct.cast(pa.large_string()))
            self._count += len(distinct)
            self._bytes += self._chunks[-1].nbytes + 1024  # A chunk has a cost of its own.
        return cells

    def read(self, cells: Floats) -> pa.Array:
        """The text of each cell, or null for a number."""
        is_text = np.isnan(cells)
        places = pa.array(cells.view(np.uint64) ^ _NAN, mask=~is_text)
        return (
            pc.take(pa.chunked_array(self._chunks, pa.large_string()), places)
            .combine_chunks()
            .cast(pa.string())
        )

    @property
    def wasteful(self) -> bool:
        return self._bytes > 2 * self._bytes_in_use + _SPARE_BYTES

    def keep_only(self, *holders: NDArray[np.float64]) -> None:
        """Free every text that these arrays do not point at, and repoint their cells."""
        pointers = [np.flatnonzero(np.isnan(cells)) for cells in holders]
        places = [cells[at].view(np.uint64) ^ _NAN for cells, at in zip(holders, pointers, strict=True)]
        used = np.zeros(self._count, bool)
        for each in places:
            used[each] = True
        kept = pa.chunked_array(self._chunks, pa.large_string()).filter(used).combine_chunks()
        moved = (np.cumsum(used) - 1).astype(np.uint64)
        for cells, at, each in zip(holders, pointers, places, strict=True):
            cells[at] = (_NAN | moved[each]).view(np.float64)
        self._chunks, self._count = [kept], len(kept)
        self._bytes = self._bytes_in_use = kept.nbytes


def cells_of(numbers: pa.Array, texts: pa.Array, pool: Texts) -> Floats:
    """Cells for rows as ClickHouse holds them: a number, unless the text is not empty."""
    cells: Floats = as_numpy(numbers).copy()
    is_text = as_numpy(pc.not_equal(texts, ""))
    cells[is_text] = pool.cells(texts.filter(is_text))
    return cells

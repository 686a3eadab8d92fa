"""A ring of events for each series, all in one pair of arrays."""

import numpy as np
from numpy.typing import NDArray

from pipeline.columns import Floats, Ints, Mask, grown, offsets_of, spans, stable_order

_MOVED_AT_ONCE = 1 << 20


class Rings:
    """A ring is as large as its series needs, up to `most` events. Methods take distinct series.

    A place that holds no event has the cell 0, so that it keeps no text alive.
    """

    def __init__(self, most: int) -> None:
        self.ts = np.zeros(0, np.int64)
        self.cells = np.zeros(0, np.float64)
        self.count: NDArray[np.int16] = np.zeros(0, np.int16)
        self._most = most
        self._start: NDArray[np.int64] = np.zeros(0, np.int64)
        self._capacity: NDArray[np.int16] = np.zeros(0, np.int16)
        self._head: NDArray[np.int16] = np.zeros(0, np.int16)
        self._abandoned = 0

    def reserve(self, series_count: int) -> None:
        self.count, self._start, self._capacity, self._head = (
            grown(array, series_count, 0) for array in (self.count, self._start, self._capacity, self._head)
        )

    def place(self, series: Ints, rank: Ints | int) -> Ints:
        """Where one event of each series is. The oldest has rank 0."""
        return self._start[series] + (self._head[series] + rank) % self._capacity[series]

    def places(self, series: Ints, counts: Ints, first: Ints | int = 0) -> Ints:
        """Where `counts` events of each series are, from the rank `first` on."""
        turns = spans(self._head[series].astype(np.int64) + first, counts)
        turns %= np.repeat(self._capacity[series], counts)
        turns += np.repeat(self._start[series], counts)
        return turns

    def held(self, series: Ints) -> tuple[Ints, Ints, Floats]:
        """How many events each series has, and their timestamps and cells, oldest first."""
        places = self.places(series, counts := self.count[series])
        return counts, self.ts[places], self.cells[places]

    def push(self, series: Ints, counts: Ints, ts: Ints, cells: Floats) -> int:
        """Add `counts` events to each series. Returns how many of the oldest had to make room."""
        held = self.count[series]
        kept = np.minimum(held + counts, self._most)
        if (outgrown := kept > self._capacity[series]).any():
            self._enlarge(series[outgrown], self._fitting(kept[outgrown]))
        places = self.places(series, counts, held)
        self.ts[places], self.cells[places] = ts, cells  # Of events that share a place, the last stays.
        pushed_out = held + counts - kept
        self._head[series] = (self._head[series] + pushed_out) % self._capacity[series]
        self.count[series] = kept
        if 5 * self._abandoned > len(self.ts):
            self.compact()
        return int(pushed_out.sum())

    def pop(self, series: Ints, counts: Ints) -> None:
        """Erase the oldest `counts` events of each series."""
        self.cells[self.places(series, counts)] = 0
        self._head[series] = (self._head[series] + counts) % np.maximum(self._capacity[series], 1)
        self.count[series] -= counts

    def keep_only(self, kept: Mask) -> None:
        """Number the `kept` series anew, in the same order. The others must be empty."""
        series = np.flatnonzero(kept)
        self.count, self._start = self.count[series], self._start[series]
        self._capacity, self._head = self._capacity[series], self._head[series]

    def compact(self) -> None:
        """Shrink each ring to fit and close the gaps, in place and a piece at a time."""
        capacity = np.minimum(self._fitting(self.count.astype(np.int64)), self._capacity)
        self._abandoned = 0
        if capacity.sum() == len(self.ts):
            return
        series = np.flatnonzero(capacity)
        series = series[stable_order(self._start[series])]
        starts = offsets_of(capacity[series])
        cuts = np.searchsorted(starts, np.arange(_MOVED_AT_ONCE, starts[-1], _MOVED_AT_ONCE))
        for piece, start in zip(np.split(series, cuts), np.split(starts[:-1], cuts), strict=True):
            self._move(piece, start, capacity[piece])
        self._capacity[capacity == 0] = 0
        self._resize(int(starts[-1]))

    def _fitting(self, counts: Ints) -> Ints:
        """Steps of 8, which widen for long rings so that filling one takes linear time."""
        steps = np.where(counts <= 2, counts + counts % 2, (counts + counts // 16 + 7) // 8 * 8)
        return np.minimum(steps, self._most)

    def _enlarge(self, series: Ints, capacity: Ints) -> None:
        starts = len(self.ts) + offsets_of(capacity)
        self._abandoned += int(self._capacity[series].sum())
        self._resize(int(starts[-1]))
        self._move(series, starts[:-1], capacity)

    def _move(self, series: Ints, start: Ints, capacity: Ints) -> None:
        counts = self.count[series]
        old, new = self.places(series, counts), spans(start, counts)
        ts, cells = self.ts[old], self.cells[old]
        self.cells[old] = 0
        self.ts[new], self.cells[new] = ts, cells
        self._start[series], self._capacity[series], self._head[series] = start, capacity, 0

    def _resize(self, size: int) -> None:
        """In place, which spares a second copy. So nothing may keep a view of these arrays."""
        self.ts.resize(size, refcheck=False)
        self.cells.resize(size, refcheck=False)

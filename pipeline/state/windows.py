"""Each series' recent events, by timestamp and then by arrival."""

from typing import NamedTuple

import numpy as np

from pipeline.clock import SECOND_MS
from pipeline.columns import Floats, Ints, Mask, offsets_of, order_by_time, owners, spans
from pipeline.state.rings import Rings


class Events(NamedTuple):
    """Data points by series. Each series' are by timestamp, and then by arrival."""

    series: Ints
    """Distinct."""
    counts: Ints
    """How many events each has: one or more. The arrays below have one entry an event."""
    ts: Ints
    reading: Ints
    cell: Floats

    def filter(self, keep: Mask) -> "Events":
        if keep.all():
            return self
        counts = np.bincount(owners(self.counts)[keep], minlength=len(self.counts))
        left = counts > 0
        return Events(self.series[left], counts[left], self.ts[keep], self.reading[keep], self.cell[keep])


class Change(NamedTuple):
    added: int
    erased_by_count: int
    erased_by_age: int


class Windows:
    def __init__(self, max_data: int, forget_seconds: int) -> None:
        self.rings = Rings(max_data)
        self._forget_ms = forget_seconds * SECOND_MS

    def horizon_ms(self, now_ms: int) -> int:
        """An event has expired when its timestamp is before this."""
        return max(now_ms - self._forget_ms, 0)

    def add(self, events: Events, now_ms: int) -> Change:
        """Each series that gets an event is cut to maxData, and then loses what has expired."""
        series, counts, ts, _, cells = events.filter(events.ts >= self.horizon_ms(now_ms))
        first = offsets_of(counts)[:-1]
        late = np.flatnonzero(ts[first] < self._newest_ms(series))
        theirs = spans(first[late], counts[late])
        merged = self._merged(series[late], counts[late], ts[theirs], cells[theirs])
        # To append all and then put right the few that were late spares a copy of the rest.
        by_count = self.rings.push(series, counts, ts, cells)
        self.clear(series[late])
        self.rings.push(series[late], *merged)
        return Change(len(ts), by_count, self._expire(series, now_ms))

    def expire(self, now_ms: int) -> int:
        """Erase the expired events of every series, and return their number."""
        return self._expire(np.flatnonzero(self.rings.count), now_ms)

    def clear(self, series: Ints) -> None:
        self.rings.pop(series, self.rings.count[series])

    def _newest_ms(self, series: Ints) -> Ints:
        """0 for an empty window."""
        newest_ms, counts = np.zeros(len(series), np.int64), self.rings.count[series]
        held = np.flatnonzero(counts)
        newest_ms[held] = self.rings.ts[self.rings.place(series[held], counts[held] - 1)]
        return newest_ms

    def _merged(self, series: Ints, counts: Ints, ts: Ints, cells: Floats) -> tuple[Ints, Ints, Floats]:
        """These events, sorted in among those that their series hold."""
        held, held_ts, held_cells = self.rings.held(series)
        ts, cells = np.concatenate([held_ts, ts]), np.concatenate([held_cells, cells])
        order = order_by_time(np.concatenate([owners(held), owners(counts)]), ts)
        return held + counts, ts[order], cells[order]

    def _expire(self, series: Ints, now_ms: int) -> int:
        """For series that are not empty. A binary search in all their rings at once."""
        rings, horizon_ms = self.rings, self.horizon_ms(now_ms)
        series = series[rings.ts[rings.place(series, 0)] < horizon_ms]
        at_least, at_most = np.ones(len(series), np.int64), rings.count[series].astype(np.int64)
        while (at_least < at_most).any():
            guess = (at_least + at_most + 1) // 2
            expired = rings.ts[rings.place(series, guess - 1)] < horizon_ms
            at_least, at_most = np.where(expired, guess, at_least), np.where(expired, at_most, guess - 1)
        rings.pop(series, at_least)
        return int(at_least.sum())

"""Each series' recent events, by timestamp and then by arrival."""

from typing import NamedTuple

import numpy as np

from pipeline.clock import SECOND_MS
from pipeline.columns import Floats, Ints, Mask, run_starts, stable_order
from pipeline.state.rings import Rings


class Events(NamedTuple):
    """Data points by series."""

    series: Ints
    ts: Ints
    reading: Ints
    """The record that each belongs to. A device's records are numbered by timestamp, then by arrival."""
    cell: Floats

    def take(self, rows: Ints | Mask) -> "Events":
        return Events(self.series[rows], self.ts[rows], self.reading[rows], self.cell[rows])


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
        if not (fresh := events.ts >= self.horizon_ms(now_ms)).all():
            events = events.take(fresh)
        events = events.take(stable_order(events.series))
        starts = run_starts(events.series)
        series, added = events.series[starts], len(starts)
        if len(unsettled := self._out_of_order(events, starts)):
            events = self._with_held(events, unsettled)
            starts = run_starts(events.series)
        counts = np.diff(np.flatnonzero(starts), append=len(starts))
        by_count = self.rings.push(events.series[starts], counts, events.ts, events.cell)
        return Change(added, by_count, self._expire(series, now_ms))

    def expire(self, now_ms: int) -> int:
        """Erase the expired events of every series, and return their number."""
        return self._expire(np.flatnonzero(self.rings.count), now_ms)

    def held(self, series: Ints) -> Events:
        """Oldest first for each series, and as readings that come before those of any batch."""
        counts = self.rings.count[series]
        places = self.rings.places(series, counts)
        return Events(
            np.repeat(series, counts),
            self.rings.ts[places],
            np.arange(-len(places), 0),
            self.rings.cells[places],
        )

    def clear(self, series: Ints) -> None:
        self.rings.pop(series, self.rings.count[series])

    def _out_of_order(self, events: Events, starts: Mask) -> Ints:
        """The series whose events cannot simply be appended: one is late, or the key has changed its type."""
        wrong = ~starts
        wrong[1:] &= events.reading[1:] < events.reading[:-1]
        first = np.flatnonzero(starts)
        first = first[self.rings.count[events.series[first]] > 0]
        series = events.series[first]
        wrong[first] = (
            events.ts[first] < self.rings.ts[self.rings.place(series, self.rings.count[series] - 1)]
        )
        return np.unique(events.series[wrong])

    def _with_held(self, events: Events, series: Ints) -> Events:
        """Take these series' events out of their rings, and sort them in among the new ones."""
        theirs = np.isin(events.series, series)
        mixed = _joined(self.held(series), events.take(theirs))
        self.clear(series)
        return _joined(events.take(~theirs), mixed.take(np.lexsort((mixed.reading, mixed.ts, mixed.series))))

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


def _joined(first: Events, second: Events) -> Events:
    return Events._make(map(np.concatenate, zip(first, second, strict=True)))

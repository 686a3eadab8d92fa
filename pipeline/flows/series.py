"""The latest value of one key, for every device of a batch, as its records move it."""

import numpy as np

from pipeline.columns import Ints, Mask, as_numpy, offsets_of, owners, spans
from pipeline.flows.batch import FlowInput
from pipeline.flows.expressions import Origin, Slot
from pipeline.flows.flow import Flow
from pipeline.flows.work import Seen, Work


class Windows:
    """A run of records of each of some devices, laid end to end, with one extra place before each run."""

    def __init__(self, order: Ints, devices: Ints, starts: Ints, counts: Ints) -> None:
        self.devices, self.counts = devices, counts
        self.rows = order[spans(starts, counts)]
        self.firsts = offsets_of(counts)[:-1]
        self.window_of_row = owners(counts)
        self.window_of_place = owners(counts + 1)
        self.heads = self.firsts + np.arange(len(counts))
        self.before = np.arange(len(self.rows)) + self.window_of_row
        """The place before each of `rows`."""


class Series:
    """Candidates for one key's latest value: each device's stored one, then one for each record."""

    def __init__(self, key: str, flow: Flow, batch: FlowInput, devices: int) -> None:
        stored, records = batch.latest[key], len(batch.records)
        self.settled = np.arange(devices)
        """The candidate that each device has after its settled records."""
        self._key, self._devices, self._sent_ts = key, devices, batch.records.ts
        self._reads_value = Slot(Origin.LATEST, key) in flow.reads
        self._reads_ts = Slot(Origin.LATEST_TS, key) in flow.reads
        self._may_move = (
            batch.storable & ~batch.capped[key][batch.device] if key in batch.capped else batch.storable
        )
        self._ts = np.concatenate([stored.ts[:devices], np.full(records, -1, np.int64)])
        self._number = np.concatenate([stored.number[:devices], np.full(records, np.nan)])
        self._json = np.empty(devices + records, object)
        if stored.json.null_count < len(stored.json):
            self._json[:devices] = as_numpy(stored.json[:devices])
        self._ts_span = max(int(self._ts.max()), int(self._sent_ts.max())) + 2

    def offer(self, rows: Ints, work: Work, stored: Mask) -> None:
        """Take it that `work` holds these rows, and that the store keeps those that are `stored`."""
        number, others = work.pivot(self._key)
        has_key = ~np.isnan(number)
        has_key[others.record] = True
        candidates = rows + self._devices
        self._ts[candidates] = np.where(has_key & stored & self._may_move[rows], self._sent_ts[rows], -1)
        self._number[candidates] = number
        self._json[candidates] = None
        if len(others):
            self._json[candidates[others.record]] = as_numpy(others.value)

    def holders(self, windows: Windows, first: Ints) -> Ints:
        """The candidate that is the latest at each place, given the one at the head of each window."""
        candidates = np.empty(len(windows.window_of_place), np.int64)
        candidates[windows.heads] = first
        candidates[windows.before + 1] = windows.rows + self._devices
        # Lifting each window above the one before lets one running maximum serve them all.
        newest = np.maximum.accumulate(self._ts[candidates] + windows.window_of_place * self._ts_span)
        moves = np.zeros(len(candidates), np.int64)
        moved = np.flatnonzero(newest[1:] > newest[:-1]) + 1
        moves[moved] = moved
        return candidates[np.maximum.accumulate(moves)]

    def at(self, candidates: Ints) -> Seen:
        return Seen(self._ts[candidates], self._number[candidates], self._json[candidates])

    def differs(self, one: Seen, other: Seen) -> Mask:
        """Where the flow could tell them apart."""
        differs = np.zeros(len(one.ts), bool)
        if self._reads_ts:
            differs |= one.ts != other.ts
        if self._reads_value:
            no_number = np.isnan(one.number) & np.isnan(other.number)
            differs |= (one.number.view(np.int64) != other.number.view(np.int64)) & ~no_number
            differs[no_number] |= one.json[no_number] != other.json[no_number]
        return differs

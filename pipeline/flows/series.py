"""The latest value of one key, for every device of a batch, as its records move it."""

import numpy as np
import pyarrow.compute as pc

from pipeline.columns import Ints, Mask, as_numpy, offsets_of, owners, spans
from pipeline.flows.batch import FlowInput
from pipeline.flows.expressions import Origin, Slot
from pipeline.flows.flow import Flow
from pipeline.flows.work import Seen, Work
from pipeline.messages.latest_rule import moves_latest


class Runs:
    """Consecutive records of each of some devices, laid end to end."""

    def __init__(self, order: Ints, devices: Ints, starts: Ints, counts: Ints) -> None:
        self.devices, self.counts = devices, counts
        self.rows = order[spans(starts, counts)]
        self.firsts = offsets_of(counts)[:-1]
        self.run_of_row = owners(counts)
        # A run of n records has n + 1 places: one before each record, and one after the last.
        self.heads = self.firsts + np.arange(len(counts))
        self.before = np.arange(len(self.rows)) + self.run_of_row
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
        self._json_bytes = np.zeros(devices + records, np.int32)
        if stored.json.null_count < len(stored.json):
            self._json_bytes[:devices] = as_numpy(pc.binary_length(stored.json[:devices]).fill_null(0))
            self._json[:devices] = as_numpy(stored.json[:devices])

    def offer(self, rows: Ints, work: Work, stored: Mask) -> None:
        """Take it that `work` holds these rows, and that the store keeps those that are `stored`."""
        number, others = work.pivot(self._key)
        has_key = ~np.isnan(number)
        has_key[others.record] = True
        candidates = rows + self._devices
        self._ts[candidates] = np.where(has_key & stored & self._may_move[rows], self._sent_ts[rows], -1)
        self._number[candidates] = number
        self._json[candidates] = None
        self._json_bytes[candidates] = 0
        if len(others):
            self._json_bytes[candidates[others.record]] = as_numpy(pc.binary_length(others.value))
            self._json[candidates[others.record]] = as_numpy(others.value)

    def holders(self, runs: Runs, first: Ints) -> Ints:
        """The candidate that is the latest at each place, given the one at the head of each run."""
        offered = runs.rows + self._devices
        candidates = np.empty(len(offered) + len(first), np.int64)
        candidates[runs.heads], candidates[runs.before + 1] = first, offered
        moved = runs.before[moves_latest(self._ts[offered], runs.counts, self._ts[first])] + 1
        last_move = np.zeros(len(candidates), np.int64)
        last_move[runs.heads], last_move[moved] = runs.heads, moved
        return candidates[np.maximum.accumulate(last_move)]

    def at(self, candidates: Ints) -> Seen:
        return Seen(
            self._ts[candidates],
            self._number[candidates],
            self._json[candidates],
            self._json_bytes[candidates],
        )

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

"""Find the latest values that each record of a batch would see if records ran one at a time.

What a record sees depends on what the flow saved of the records before it. So guess that, run the flow on a
window of every device's records at once, and work out from the result what each record should have seen. Up
to the first record that saw something else, the result is right. The rest is the next round's guess.

A round settles at least one record of each device. A window grows only by what it has settled, so the time is
in proportion to the batch even when every guess is wrong.
"""

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, Mask, as_numpy, encoded, offsets_of, owners, spans, stable_order
from pipeline.flows.batch import FlowInput, Saved
from pipeline.flows.blocks import run_steps
from pipeline.flows.expressions import Origin, Slot
from pipeline.flows.flow import Flow
from pipeline.flows.work import Context, Seen, Work, text_bytes
from pipeline.messages.records import Points, Records

# Windows are measured in points. A round has a fixed cost, beside which this many are nearly free.
_POINTS_A_ROUND = 4096
_POINTS_A_RECORD = 4
_GROWTH, _DECAY = 3, 0.75


def latest_seen(flow: Flow, batch: FlowInput, context: Context) -> dict[str, Seen]:
    keys = {slot.name for slot in flow.reads if slot.origin in (Origin.LATEST, Origin.LATEST_TS)}
    if not keys or not len(batch.records):
        return {}
    counts = np.bincount(batch.device)
    order = stable_order(batch.device)
    series = {key: _Series(key, flow, batch, len(counts)) for key in keys}
    _settle(flow, batch, context, series, order, counts)

    whole = _Windows(order, np.arange(len(counts)), offsets_of(counts)[:-1], counts)
    place = np.empty(len(order), np.int64)
    place[order] = whole.before
    return {key: one.at(one.holders(whole, whole.devices)[place]) for key, one in series.items()}


class _Windows:
    """A run of records of each of some devices, laid end to end, with one extra place before each run."""

    def __init__(self, order: Ints, devices: Ints, starts: Ints, counts: Ints) -> None:
        self.devices = devices
        self.rows = order[spans(starts, counts)]
        self.firsts = offsets_of(counts)[:-1]
        self.window_of_row = owners(counts)
        self.window_of_place = owners(counts + 1)
        self.heads = self.firsts + np.arange(len(counts))
        self.before = np.arange(len(self.rows)) + self.window_of_row
        """The place before each of `rows`."""


class _Series:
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

    def holders(self, windows: _Windows, first: Ints) -> Ints:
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


def _settle(
    flow: Flow, batch: FlowInput, context: Context, series: dict[str, _Series], order: Ints, counts: Ints
) -> None:
    """Leave in each series what the flow really saves."""
    records, offsets = batch.records, offsets_of(counts)
    devices = np.flatnonzero(counts > 1)
    if not len(devices):
        return
    starts, ends = (
        offsets[devices],
        offsets[devices + 1] - 1,
    )  # No record sees what a device's last one saves.
    picker, twins = _Picker(records), _Twins(batch.twin)
    weight = offsets_of(
        (records.counts() + text_bytes(records).astype(np.int64) // 2 + _POINTS_A_RECORD)[order]
    )
    reach = np.zeros(len(devices))
    for one in series.values():  # The first guess: every record is saved as it came.
        one.offer(np.arange(len(records)), Work(context, records, {}), batch.storable)

    while len(devices):
        reach = np.maximum(reach, _POINTS_A_ROUND // len(devices))
        stops = np.searchsorted(weight, weight[starts] + reach.astype(np.int64), "right") - 1
        sizes = np.clip(stops, starts + 1, ends) - starts
        windows = _Windows(order, devices, starts, sizes)
        right = _round(flow, context, series, windows, sizes, picker, twins)
        reach = np.maximum(_DECAY * reach, _GROWTH * (weight[starts + right] - weight[starts]))
        starts = starts + right
        left = starts < ends
        devices, starts, ends, reach = devices[left], starts[left], ends[left], reach[left]


def _round(
    flow: Flow,
    context: Context,
    series: dict[str, _Series],
    windows: _Windows,
    sizes: Ints,
    picker: "_Picker",
    twins: "_Twins",
) -> Ints:
    """Run the flow on the windows, and say how many records of each are settled."""
    rows, devices = windows.rows, windows.devices
    guess = {
        key: one.at(one.holders(windows, one.settled[devices])[windows.before]) for key, one in series.items()
    }
    work = Work(context, picker.take(rows), guess)
    run_steps(flow.steps, work, np.ones(len(rows), bool))

    stored = twins.claim(rows, work.saved_as == Saved.TELEMETRY)
    misled, holders = np.zeros(len(rows), bool), {}
    for key, one in series.items():
        one.offer(rows, work, stored)
        holders[key] = one.holders(windows, one.settled[devices])
        misled |= one.differs(guess[key], one.at(holders[key][windows.before]))

    rank = np.arange(len(rows)) - windows.firsts[windows.window_of_row]
    right: Ints = np.minimum(np.minimum.reduceat(np.where(misled, rank, len(rows)), windows.firsts), sizes)
    twins.release(rows[stored & (rank >= right[windows.window_of_row])])
    for key, one in series.items():
        one.settled[devices] = holders[key][windows.heads + right]
    return right


class _Twins:
    """Of equal records, the store keeps the first that is saved."""

    def __init__(self, twin: Ints) -> None:
        self._group, groups = encoded(pa.array(twin))
        self._kept = np.full(len(groups), len(twin))

    def claim(self, rows: Ints, saved: Mask) -> Mask:
        np.minimum.at(self._kept, self._group[rows[saved]], rows[saved])
        kept: Mask = self._kept[self._group[rows]] == rows
        return kept

    def release(self, rows: Ints) -> None:
        self._kept[self._group[rows]] = len(self._group)


class _Picker:
    """`Records.take` in a time that depends on the rows taken, and not on the batch."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._offsets = [offsets_of(p.counts(len(records))) for p in (records.numbers, records.others)]

    def take(self, rows: Ints) -> Records:
        source, parts = self._records, []
        for points, offsets in zip((source.numbers, source.others), self._offsets, strict=True):
            if len(points):
                counts = offsets[rows + 1] - offsets[rows]
                taken = spans(offsets[rows], counts)
                points = Points(owners(counts), points.key[taken], points.value.take(taken))
            parts.append(points)
        return Records(source.message[rows], source.index[rows], source.ts[rows], source.keys, *parts)

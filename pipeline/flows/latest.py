"""Find the latest values that each record of a batch would see if records ran one at a time.

What a record sees depends on what the flow saved of the records before it. So guess that, run the flow on a
window of every device's records at once, and work out from the result what each record should have seen. Up
to the first record that saw something else, the result is right. The rest is the next round's guess.

A round settles at least one record of each device. A window grows only by what it has settled, so the time is
in proportion to the batch even when every guess is wrong.
"""

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, Mask, encoded, offsets_of, owners, spans, stable_order
from pipeline.flows.batch import FlowInput, Saved
from pipeline.flows.blocks import run_steps
from pipeline.flows.expressions import Origin
from pipeline.flows.flow import Flow
from pipeline.flows.pausing import Pausable, finished
from pipeline.flows.series import Series, Windows
from pipeline.flows.work import Context, Seen, Work, text_bytes
from pipeline.messages.points import Points
from pipeline.messages.records import Records

# Windows are measured in points. A round has a fixed cost, beside which this many are nearly free.
_POINTS_A_ROUND = 4096
_POINTS_A_RECORD = 4
_GROWTH, _DECAY = 3, 0.75


def latest_seen(flow: Flow, batch: FlowInput, context: Context) -> Pausable[dict[str, Seen]]:
    keys = {slot.name for slot in flow.reads if slot.origin in (Origin.LATEST, Origin.LATEST_TS)}
    if not keys or not len(batch.records):
        return {}
    counts, order = np.bincount(batch.device), stable_order(batch.device)
    series = {key: Series(key, flow, batch, len(counts)) for key in keys}
    if counts.max() > 1:
        yield from _Rounds(flow, batch, context, series).settle(order, counts)

    whole = Windows(order, np.arange(len(counts)), offsets_of(counts)[:-1], counts)
    place = np.empty(len(order), np.int64)
    place[order] = whole.before
    return {key: one.at(one.holders(whole, whole.devices)[place]) for key, one in series.items()}


class _Rounds:
    def __init__(self, flow: Flow, batch: FlowInput, context: Context, series: dict[str, Series]) -> None:
        self._steps, self._context, self._series = flow.steps, context, series
        self._picker, self._twins = _Picker(batch.records), _Twins(batch.twin)
        as_sent = Work(context, batch.records, {})
        self._weights = (
            batch.records.counts() + text_bytes(batch.records).astype(np.int64) // 2 + _POINTS_A_RECORD
        )
        for one in series.values():  # The first guess: every record is saved as it came.
            one.offer(np.arange(as_sent.size), as_sent, batch.storable)

    def settle(self, order: Ints, counts: Ints) -> Pausable[None]:
        """Leave in each series what the flow really saves. `order` groups the rows by device."""
        offsets, weight = offsets_of(counts), offsets_of(self._weights[order])
        devices = np.flatnonzero(counts > 1)
        starts, ends = offsets[devices], offsets[devices + 1] - 1  # Nobody sees what a last record saves.
        reach = np.zeros(len(devices))
        while len(devices):
            reach = np.maximum(reach, _POINTS_A_ROUND // len(devices))
            stops = np.searchsorted(weight, weight[starts] + reach.astype(np.int64), "right") - 1
            windows = Windows(order, devices, starts, np.clip(stops, starts + 1, ends) - starts)
            yield windows.rows
            right = self._round(windows)
            reach = np.maximum(_DECAY * reach, _GROWTH * (weight[starts + right] - weight[starts]))
            starts = starts + right
            left = starts < ends
            devices, starts, ends, reach = devices[left], starts[left], ends[left], reach[left]

    def _round(self, windows: Windows) -> Ints:
        """Run the flow on the windows, and say how many records of each are settled."""
        rows, devices = windows.rows, windows.devices
        guess = {
            key: one.at(one.holders(windows, one.settled[devices])[windows.before])
            for key, one in self._series.items()
        }
        work = Work(self._context, self._picker.take(rows), guess)
        finished(run_steps(self._steps, work, np.ones(len(rows), bool)))

        stored = self._twins.claim(rows, work.saved_as == Saved.TELEMETRY)
        misled, holders = np.zeros(len(rows), bool), {}
        for key, one in self._series.items():
            one.offer(rows, work, stored)
            holders[key] = one.holders(windows, one.settled[devices])
            misled |= one.differs(guess[key], one.at(holders[key][windows.before]))

        rank = np.arange(len(rows)) - windows.firsts[windows.window_of_row]
        first_misled = np.minimum.reduceat(np.where(misled, rank, len(rows)), windows.firsts)
        right: Ints = np.minimum(first_misled, windows.counts)
        self._twins.release(rows[stored & (rank >= right[windows.window_of_row])])
        for key, one in self._series.items():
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
            counts = offsets[rows + 1] - offsets[rows]
            taken = spans(offsets[rows], counts)
            parts.append(Points(owners(counts), points.key[taken], points.value.take(taken)))
        return Records(source.message[rows], source.index[rows], source.ts[rows], source.keys, *parts)

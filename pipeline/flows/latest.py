"""Find the latest values that each record of a batch would see if records ran one at a time.

What a record sees depends on what the flow saved of the records before it. So guess that, run the flow on
the next few records of many devices at once, and work out from the result what each record should have seen.
Up to the first record that saw something else, the result is right. The rest is the next round's guess.

A round settles at least one record of each of its devices. A device's run of records grows only by what it
has settled, so the time is in proportion to the batch even when every guess is wrong.
"""

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, Mask, encoded, offsets_of, owners, spans, stable_order
from pipeline.flows.batch import FlowInput, Saved
from pipeline.flows.expressions import Origin
from pipeline.flows.flow import Flow
from pipeline.flows.pausing import Pausable, pieces
from pipeline.flows.series import Runs, Series
from pipeline.flows.slices import Slices
from pipeline.flows.work import Seen, text_bytes
from pipeline.messages.points import Points
from pipeline.messages.records import Records

# Rounds are measured in points. A round has a fixed cost, beside which the least are nearly free.
_LEAST_POINTS, _MOST_POINTS = 4096, 1 << 20
_POINTS_A_RECORD = 4
_GROWTH, _DECAY = 3, 0.75


def latest_seen(flow: Flow, batch: FlowInput, slices: Slices) -> Pausable[dict[str, Seen]]:
    keys = {slot.name for slot in flow.reads if slot.origin in (Origin.LATEST, Origin.LATEST_TS)}
    if not keys or not len(batch.records):
        return {}
    counts, order = np.bincount(batch.device), stable_order(batch.device)
    series = {}
    for key in keys:
        yield order
        series[key] = Series(key, flow, batch, len(counts))
    if counts.max() > 1:
        yield from _Rounds(batch, slices, series).settle(order, counts)

    yield order
    devices = np.flatnonzero(counts)
    whole = Runs(order, devices, offsets_of(counts)[devices], counts[devices])
    place = np.empty(len(order), np.int64)
    place[order] = whole.before
    seen = {}
    for key, one in series.items():
        yield order
        seen[key] = one.at(one.holders(whole, devices)[place])
    return seen


class _Rounds:
    def __init__(self, batch: FlowInput, slices: Slices, series: dict[str, Series]) -> None:
        self._batch, self._slices, self._series = batch, slices, series
        self._picker, self._twins = _Picker(batch.records), _Twins(batch.twin)

    def settle(self, order: Ints, counts: Ints) -> Pausable[None]:
        """Leave in each series what the flow really saves. `order` groups the rows by device."""
        records, as_sent = self._batch.records, self._slices.as_sent()
        for one in self._series.values():  # The first guess: every record is saved as it came.
            yield order
            one.offer(as_sent.rows, as_sent, self._batch.storable)

        points = records.counts() + text_bytes(records).astype(np.int64) // 2 + _POINTS_A_RECORD
        offsets, weight = offsets_of(counts), offsets_of(points[order])
        devices = np.flatnonzero(counts > 1)
        starts, ends = offsets[devices], offsets[devices + 1] - 1  # Nobody sees what a last record saves.
        reach = np.zeros(len(devices))
        while len(devices):
            reach = np.minimum(np.maximum(reach, _LEAST_POINTS // len(devices)), _MOST_POINTS)
            stops = np.searchsorted(weight, weight[starts] + reach.astype(np.int64), "right") - 1
            stops = np.clip(stops, starts + 1, ends)
            right = np.empty(len(devices), np.int64)
            for part in pieces(weight[stops] - weight[starts], _MOST_POINTS):
                right[part] = yield from self._round(
                    Runs(order, devices[part], starts[part], (stops - starts)[part])
                )
            reach = np.maximum(_DECAY * reach, _GROWTH * (weight[starts + right] - weight[starts]))
            starts = starts + right
            left = starts < ends
            devices, starts, ends, reach = devices[left], starts[left], ends[left], reach[left]

    def _round(self, runs: Runs) -> Pausable[Ints]:
        """Run the flow on the runs, and say how many records of each are settled."""
        rows, devices, guess = runs.rows, runs.devices, {}
        for key, one in self._series.items():
            yield rows
            guess[key] = one.at(one.holders(runs, one.settled[devices])[runs.before])
        work = yield from self._slices.run(self._picker.take(rows), rows, guess)

        stored = self._twins.claim(rows, work.saved_as == Saved.TELEMETRY)
        misled, holders = np.zeros(len(rows), bool), {}
        for key, one in self._series.items():
            yield rows
            one.offer(rows, work, stored)
            holders[key] = one.holders(runs, one.settled[devices])
            misled |= one.differs(guess[key], one.at(holders[key][runs.before]))

        rank = np.arange(len(rows)) - runs.firsts[runs.run_of_row]
        first_misled = np.minimum.reduceat(np.where(misled, rank, len(rows)), runs.firsts)
        right: Ints = np.minimum(first_misled, runs.counts)
        self._twins.release(rows[stored & (rank >= right[runs.run_of_row])])
        for key, one in self._series.items():
            one.settled[devices] = holders[key][runs.heads + right]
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

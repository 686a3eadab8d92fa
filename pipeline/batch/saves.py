"""Saved records as rows of the journal."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.batch.key_ids import Numbered
from pipeline.batch.senders import Senders
from pipeline.columns import (
    Ints,
    Mask,
    as_numpy,
    offsets_of,
    order_by_time,
    rank_in_run,
    run_starts,
    spans,
    take_lists,
)
from pipeline.messages.points import Packed
from pipeline.state.memory import Memory, PointRuns
from pipeline.state.windows import Events
from pipeline.store.journal import ATTRIBUTES, OLD_READING, READING, journal_rows


@dataclass(frozen=True)
class Saves:
    """Some of a batch's records, in the order in which they are written."""

    rows: Ints
    """Their places among the admitted records."""
    device: Ints
    ts: Ints
    points: Numbered

    def columns(self, senders: Senders) -> dict[str, object]:
        points, numbers, others = self.points, self.points.numbers, self.points.others
        return {
            **senders.columns(self.device),
            "partition": senders.home[self.device],
            "ts": self.ts,
            "number_ids": _lists(numbers, numbers.for_each_point(points.number_ids)),
            "number_values": _lists(numbers, numbers.value),
            "other_ids": _lists(others, others.for_each_point(points.other_ids)),
            "other_keys": _lists(others, points.keys.take(others.key)),
            "other_values": _lists(others, others.value),
        }


def saves_of(numbered: Numbered, device: Ints, ts: Ints, rows: Ints) -> Saves:
    return Saves(rows, device[rows], ts[rows], numbered.take(rows))


def in_storage_order(chosen: Mask, device: Ints, ts: Ints) -> Ints:
    """The chosen rows by device and timestamp, and then by arrival."""
    rows = np.flatnonzero(chosen)
    return rows[order_by_time(device[rows], ts[rows])]


def revisions(readings: Saves, stored: Ints) -> Ints:
    """How many records come before each one at its device and timestamp, given how many are `stored`."""
    return stored[readings.rows] + rank_in_run(run_starts(readings.device, readings.ts))


def events_of(readings: Saves, slots: Ints, memory: Memory) -> Events:
    points = readings.points
    numbers = _point_runs(points.numbers, points.number_ids, readings.device, 0)
    others = _point_runs(points.others, points.other_ids, readings.device, len(points.numbers))
    runs = PointRuns(*map(np.concatenate, zip(numbers, others, strict=True)))
    cells = np.concatenate([as_numpy(points.numbers.value), memory.texts.cells(points.others.value)])
    return memory.events(slots[readings.device], readings.ts, runs, cells)


def reading_rows(
    readings: Saves, senders: Senders, old: Mask, columns: dict[str, Ints | Mask]
) -> pa.RecordBatch:
    kind = np.where(old[readings.rows], OLD_READING, READING)
    return journal_rows(kind, len(readings.rows), readings.columns(senders) | columns)


def attribute_rows(attributes: Saves, senders: Senders, set_ms: Ints) -> pa.RecordBatch:
    """`set_ms` orders the writes to a key. Those of one millisecond keep the order of the rows."""
    order = {"arrived_at": set_ms, "revision": np.arange(len(set_ms))}
    return journal_rows(ATTRIBUTES, len(set_ms), attributes.columns(senders) | order)


def _lists(points: Packed, items: pa.Array | Ints) -> pa.ListArray:
    return pa.ListArray.from_arrays(offsets_of(points.sizes).astype(np.int32), items)


def _point_runs(points: Packed, ids: Ints, device: Ints, first_cell: int) -> PointRuns:
    """Consecutive readings of a device that share a layout are a table, and each column is a run."""
    first = np.flatnonzero(run_starts(device, points.layout))
    width = points.sizes[first]
    return PointRuns(
        key_id=take_lists(ids, points.layouts.counts, points.layout[first]),
        reading=np.repeat(first, width),
        length=np.repeat(np.diff(first, append=len(device)), width),
        cell=spans(first_cell + offsets_of(points.sizes)[first], width),
        step=np.repeat(width, width),
    )

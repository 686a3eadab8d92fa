"""Saved records as rows of the head."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.batch.key_ids import Numbered
from pipeline.batch.senders import Senders
from pipeline.columns import (
    Ints,
    Mask,
    as_numpy,
    encoded,
    grouped,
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
from pipeline.store.head import ATTRIBUTES, READING, head_rows


@dataclass(frozen=True)
class Saves:
    """Some of a batch's records, in the order in which they are written."""

    rows: Ints
    """Their places among the admitted records."""
    device: Ints
    ts: Ints
    points: Numbered

    def columns(self, senders: Senders) -> dict[str, object]:
        keys, numbers, others = self.points.keys, self.points.numbers, self.points.others
        return {
            **senders.columns(self.device),
            "partition": senders.home[self.device],
            "ts": self.ts,
            "number_keys": _key_lists(numbers, keys),
            "numbers": _lists(numbers.sizes, numbers.value),
            "other_keys": _key_lists(others, keys),
            "other_values": _lists(others.sizes, others.value),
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


def reading_rows(readings: Saves, senders: Senders, columns: dict[str, Ints | Mask]) -> pa.RecordBatch:
    return head_rows(READING, len(readings.rows), readings.columns(senders) | columns)


def attribute_rows(attributes: Saves, senders: Senders, set_ms: Ints) -> pa.RecordBatch:
    """`set_ms` orders the writes to a key. Those of one millisecond keep the order of the rows."""
    order = {"arrived_at": set_ms, "revision": np.arange(len(set_ms))}
    return head_rows(ATTRIBUTES, len(set_ms), attributes.columns(senders) | order)


def _lists(sizes: Ints, items: pa.Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(offsets_of(sizes).astype(np.int32), items)


def _key_lists(points: Packed, keys: pa.Array) -> pa.DictionaryArray:
    """As `store.sql.key_lists` describes them. Only the layouts that are in use are written out."""
    used, first = grouped(points.layout)
    counts, key = points.layouts.take(points.layout[first])
    ended = pc.binary_join_element_wise(keys.take(key), "", "\n")
    code, texts = encoded(pc.binary_join(_lists(counts, ended), ""))
    return pa.DictionaryArray.from_arrays(code.astype(np.int32)[used], texts)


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

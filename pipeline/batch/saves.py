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
    owners,
    rank_in_run,
    run_starts,
    spans,
)
from pipeline.messages.records import Points
from pipeline.state.memory import Memory
from pipeline.state.windows import Events
from pipeline.store.journal import ATTRIBUTES, OLD_READING, READING, journal_rows


@dataclass(frozen=True)
class Packed:
    """One type's points for some records, one list a record."""

    counts: Ints
    ids: Ints
    taken: Ints
    """Their places among all the records' points."""
    value: pa.Array

    def lists(self, items: pa.Array | Ints) -> pa.ListArray:
        return pa.ListArray.from_arrays(offsets_of(self.counts).astype(np.int32), items)


@dataclass(frozen=True)
class Saves:
    """Some of a batch's records, in the order in which they are written."""

    rows: Ints
    """Their places among the admitted records."""
    device: Ints
    ts: Ints
    numbers: Packed
    others: Packed
    other_keys: pa.Array

    def columns(self, senders: Senders) -> dict[str, object]:
        return {
            **senders.columns(self.device),
            "partition": senders.home[self.device],
            "ts": self.ts,
            "number_ids": self.numbers.lists(self.numbers.ids),
            "number_values": self.numbers.lists(self.numbers.value),
            "other_ids": self.others.lists(self.others.ids),
            "other_keys": self.others.lists(self.other_keys),
            "other_values": self.others.lists(self.others.value),
        }


def saves_of(numbered: Numbered, device: Ints, rows: Ints) -> Saves:
    records = numbered.records

    def packed(points: Points, ids: Ints) -> Packed:
        counts = points.counts(len(records))
        taken = spans(offsets_of(counts)[rows], counts[rows])
        return Packed(counts[rows], ids.take(taken), taken, points.value.take(taken))

    numbers, others = packed(records.numbers, numbered.number_ids), packed(records.others, numbered.other_ids)
    other_keys = records.keys.take(records.others.key[others.taken])
    return Saves(rows, device[rows], records.ts[rows], numbers, others, other_keys)


def in_storage_order(chosen: Mask, device: Ints, ts: Ints) -> Ints:
    """The chosen rows by device and timestamp, and then by arrival."""
    rows = np.flatnonzero(chosen)
    return rows[order_by_time(device[rows], ts[rows])]


def revisions(readings: Saves, stored: Ints) -> Ints:
    """How many records come before each one at its device and timestamp, given how many are `stored`."""
    return stored[readings.rows] + rank_in_run(run_starts(readings.device, readings.ts))


def events_of(readings: Saves, slots: Ints, memory: Memory) -> Events:
    numbers, others = readings.numbers, readings.others
    reading = np.concatenate([owners(numbers.counts), owners(others.counts)])
    key_ids = np.concatenate([numbers.ids, others.ids])
    cells = np.concatenate([as_numpy(numbers.value), memory.texts.cells(others.value)])
    return memory.events(slots[readings.device], readings.ts, reading, key_ids, cells)


def reading_rows(
    readings: Saves, senders: Senders, old: Mask, columns: dict[str, Ints | Mask]
) -> pa.RecordBatch:
    kind = np.where(old[readings.rows], OLD_READING, READING)
    return journal_rows(kind, len(readings.rows), readings.columns(senders) | columns)


def attribute_rows(attributes: Saves, senders: Senders, set_ms: Ints) -> pa.RecordBatch:
    """`set_ms` orders the writes to a key. Those of one millisecond keep the order of the rows."""
    order = {"arrived_at": set_ms, "revision": np.arange(len(set_ms))}
    return journal_rows(ATTRIBUTES, len(set_ms), attributes.columns(senders) | order)

"""What a worker remembers of its devices: a fast copy of ClickHouse, filled as devices turn up."""

from collections.abc import Collection, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.columns import Floats, Ints, Mask, as_numpy, grown, run_starts, stable_order
from pipeline.state.values import Texts, cells_of

NONE = -1


class Events(NamedTuple):
    """Data points by series."""

    series: Ints
    ts: Ints
    reading: Ints
    """The record that each belongs to. A device's records are numbered by timestamp, then by arrival."""
    cell: Floats


class Memory:
    """Each device has a slot and each series a number, which index the arrays."""

    def __init__(self) -> None:
        self.texts = Texts()
        self._slots: dict[str, int] = {}
        self._slot_count = 0
        self._life = np.zeros(1, np.int64)
        self._newest_ms = np.zeros(0, np.int64)
        self._series_codes = np.array([np.iinfo(np.int64).max])  # Sorted. The last entry ends every search.
        self._series_numbers = np.array([NONE], np.int32)
        self._latest_ms = np.zeros(0, np.int64)
        self._latest_cell = np.zeros(0, np.float64)

    def slots(self, keys: Sequence[str], life: Ints) -> tuple[Ints, Mask]:
        """Each device's slot, and whether it is new and must be loaded. A new life gets a new slot."""
        slots = np.fromiter(map(self._slots.get, keys, repeat(NONE)), np.int64, len(keys))
        new = (slots == NONE) | (self._life[slots] != life)
        if len(rows := np.flatnonzero(new)):
            slots[rows] = self._slot_count + np.arange(len(rows))
            self._slot_count += len(rows)
            self._slots.update(zip(map(keys.__getitem__, rows.tolist()), slots[rows].tolist(), strict=True))
            self._life = grown(self._life, self._slot_count, 0)
            self._life[slots[rows]] = life[rows]
            self._newest_ms = grown(self._newest_ms, self._slot_count, NONE)
        return slots, new

    def load_latest(self, slots: Ints, latest: pa.RecordBatch) -> None:
        """Take stored latest values: `key_id`, `ts`, `value` and `text`, for the device in each slot."""
        series = self.series(slots, as_numpy(latest["key_id"]))
        ts = as_numpy(latest["ts"])
        self.move_latest(
            Events(series, ts, np.arange(len(ts)), cells_of(latest["value"], latest["text"], self.texts))
        )
        self.note_readings(slots, ts)

    def newest_ms(self, slots: Ints) -> Ints:
        """The timestamp of each device's newest stored record, or `NONE`."""
        return self._newest_ms[slots]

    def note_readings(self, slots: Ints, ts: Ints) -> None:
        np.maximum.at(self._newest_ms, slots, ts)

    def find(self, slots: Ints, key_ids: Ints) -> Ints:
        """Each series' number, or `NONE`."""
        codes = slots << 32 | key_ids
        places = np.searchsorted(self._series_codes, codes)
        return np.where(self._series_codes[places] == codes, self._series_numbers[places], np.int64(NONE))

    def series(self, slots: Ints, key_ids: Ints) -> Ints:
        """Each series' number. New series get one."""
        series = self.find(slots, key_ids)
        if (new := series == NONE).any():
            codes = np.sort(slots[new] << 32 | key_ids[new])
            codes = codes[run_starts(codes)]
            count = len(self._series_codes) - 1
            places = np.searchsorted(self._series_codes, codes)
            self._series_codes = np.insert(self._series_codes, places, codes)
            self._series_numbers = np.insert(self._series_numbers, places, count + np.arange(len(codes)))
            self._latest_ms = grown(self._latest_ms, count + len(codes), NONE)
            self._latest_cell = grown(self._latest_cell, count + len(codes), 0)
            series[new] = self.find(slots[new], key_ids[new])
        return series

    def latest(self, series: Ints) -> tuple[Ints, Floats]:
        """Each series' latest timestamp and cell. A series that is `NONE` has the timestamp `NONE`."""
        ts, cells = np.full(len(series), NONE), np.zeros(len(series))
        held = series != NONE
        ts[held], cells[held] = self._latest_ms[series[held]], self._latest_cell[series[held]]
        return ts, cells

    def move_latest(self, events: Events) -> Mask:
        """Returns which events have the timestamp to which their series' latest value moved."""
        before = self._latest_ms[events.series]
        np.maximum.at(self._latest_ms, events.series, events.ts)
        moved: Mask = (events.ts > before) & (events.ts == self._latest_ms[events.series])
        rows = np.flatnonzero(moved)
        rows = rows[
            stable_order(events.reading[rows])[::-1]
        ]  # Of equals, the first arrival is assigned last.
        self._latest_cell[events.series[rows]] = events.cell[rows]
        return moved

    def devices(self) -> Collection[str]:
        return self._slots.keys()

    def device(self, key: str) -> dict[int, int]:
        """The numbers of a device's series, by key id. Raises `KeyError` if it is not in memory."""
        slot = self._slots[key]
        rows = slice(*np.searchsorted(self._series_codes, [slot << 32, (slot + 1) << 32]))
        key_ids = self._series_codes[rows] & 0xFFFFFFFF
        return dict(zip(key_ids.tolist(), self._series_numbers[rows].tolist(), strict=True))

    def tidy(self) -> None:
        """Call it between batches: cells held elsewhere lose their meaning."""
        if self.texts.wasteful:
            self.texts.keep_only(self._latest_cell)

"""What a worker remembers of its devices: a fast copy of ClickHouse, filled as devices turn up."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress, repeat
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import (
    Floats,
    Ints,
    Mask,
    as_numpy,
    encoded,
    grown,
    offsets_of,
    run_starts,
    spans,
    stable_order,
)
from pipeline.messages.latest_rule import latest_events
from pipeline.messages.limits import check_windows_size
from pipeline.state.values import Texts, cells_of
from pipeline.state.windows import Events, Windows

NONE = -1

_KEY_BITS = 0xFFFFFFFF
_DEVICE_BYTES, _SERIES_BYTES, _EVENT_BYTES = 200, 48, 16
_WINDOW_COLUMNS = ["key_id", "ts", "value", "text"]


class PointRuns(NamedTuple):
    """Each is one key's values in `length` consecutive readings of a device, which lie `step` cells apart.

    `reading` and `cell` are those of its first value.
    """

    key_id: Ints
    reading: Ints
    length: Ints
    cell: Ints
    step: Ints

    @classmethod
    def singles(cls, reading: Ints, key_id: Ints) -> Self:
        """One for each cell."""
        ones = np.ones(len(reading), np.int64)
        return cls(key_id, reading, ones, np.arange(len(reading)), ones)


class Memory:
    """Each device has a slot and each series a number, which index the arrays.

    A device can have any number of stored series, so only its newest timestamp is loaded when it turns up. A
    series' stored latest value is loaded only if a flow reads it.
    """

    def __init__(self, max_data: int, forget_seconds: int) -> None:
        self.texts = Texts()
        self.windows = Windows(max_data, forget_seconds)
        self._slots: dict[str, int] = {}
        self._slot_count = 0
        self._incarnation = np.zeros(1, np.int64)
        self._newest_ms = np.zeros(0, np.int64)
        self._newest_fingerprint = np.zeros(0, np.uint64)  # Of a record at that time, or 0 if none is known.
        self._stored_ms = np.zeros(0, np.int64)  # The newest timestamp from before the device had a slot.
        self._lacks_windows = np.zeros(0, bool)  # The store may have events from that time.
        self._series_codes = np.array([np.iinfo(np.int64).max])  # Sorted. The last entry ends every search.
        self._series_numbers = np.array([NONE], np.int32)
        self._latest_ms = np.zeros(0, np.int64)
        self._latest_cell = np.zeros(0, np.float64)
        self._latest_loaded = np.zeros(0, bool)

    def slots(self, keys: Sequence[str], incarnation: Ints) -> tuple[Ints, Mask]:
        """Each device's slot, and whether it is new and must be loaded. A new incarnation gets a new slot."""
        slots = np.fromiter(map(self._slots.get, keys, repeat(NONE)), np.int64, len(keys))
        new = (slots == NONE) | (self._incarnation[slots] != incarnation)
        if len(rows := np.flatnonzero(new)):
            slots[rows] = self._slot_count + np.arange(len(rows))
            self._slot_count += len(rows)
            self._slots.update(zip(map(keys.__getitem__, rows.tolist()), slots[rows].tolist(), strict=True))
            self._incarnation = grown(self._incarnation, self._slot_count, 0)
            self._incarnation[slots[rows]] = incarnation[rows]
            self._newest_ms = grown(self._newest_ms, self._slot_count, NONE)
            self._newest_fingerprint = grown(self._newest_fingerprint, self._slot_count, 0)
            self._stored_ms = grown(self._stored_ms, self._slot_count, NONE)
            self._lacks_windows = grown(self._lacks_windows, self._slot_count, False)
        return slots, new

    def load_newest(self, slots: Ints, ts: Ints) -> None:
        """Take the timestamp of the newest stored record of each of these new devices."""
        self._newest_ms[slots] = self._stored_ms[slots] = ts
        self._lacks_windows[slots] = True

    def lacks_latest(self, slots: Ints, key_ids: Ints) -> Mask:
        """Where the store may have a later value of the series than memory has."""
        series, stored_ms = self.find(slots, key_ids), self._stored_ms[slots]
        lacks: Mask = (stored_ms != NONE) & (self.latest(series)[0] <= stored_ms)
        lacks[series != NONE] &= ~self._latest_loaded[series[series != NONE]]
        return lacks

    def load_latest(self, slots: Ints, key_ids: Ints, stored: pa.Table) -> None:
        """For distinct series, in order. `stored` has `row`, `ts`, `value` and `text` of any that exist."""
        series = self._series(slots, key_ids)
        self._latest_loaded[series] = True
        row, ts, value, text = (stored[name].combine_chunks() for name in ("row", "ts", "value", "text"))
        found = series[as_numpy(row)]
        self._latest_ms[found], self._latest_cell[found] = as_numpy(ts), cells_of(value, text, self.texts)

    def knows(self, key: str, incarnation: int) -> bool:
        return key in self._slots and bool(self._incarnation[self._slots[key]] == incarnation)

    def has_windows(self, key: str, incarnation: int) -> bool:
        return self.knows(key, incarnation) and not self._lacks_windows[self._slots[key]]

    def load_windows(self, key: str, stored: pa.Table, now_ms: int) -> None:
        """Replace a known device's windows with the stored ones, given as `recent` gives them."""
        slot = self._slots[key]
        key_ids, ts, values, texts = (stored[name].combine_chunks() for name in _WINDOW_COLUMNS)
        slots, cells = np.full(len(ts), slot), cells_of(values, texts, self.texts)
        events = self.events(
            slots, as_numpy(ts), PointRuns.singles(np.arange(len(ts)), as_numpy(key_ids)), cells
        )
        self.windows.clear(self._series_of(slot)[1])
        self.windows.add(events, now_ms)
        self._lacks_windows[slot] = False

    def recent(self, key: str, now_ms: int, only: Collection[int] | None = None) -> pa.Table:
        """The events held for a device, by key id and oldest first. `text` is empty for a number.

        `only` chooses key ids. An answer that would be too large is refused before any text is copied.
        """
        key_ids, series = self._series_of(self._slots[key])
        if only is not None:
            chosen = np.isin(key_ids, list(only))
            key_ids, series = key_ids[chosen], series[chosen]
        counts, ts, cells = self.windows.rings.held(series)
        kept = ts >= self.windows.horizon_ms(now_ms)
        key_ids, ts, cells = np.repeat(key_ids.astype(np.uint32), counts)[kept], ts[kept], cells[kept]
        check_windows_size(len(ts), int(self.texts.sizes(cells).sum()))
        values, texts = np.where(np.isnan(cells), 0, cells), self.texts.read(cells).fill_null("")
        return pa.table([key_ids, ts, values, texts], _WINDOW_COLUMNS)

    def newest_ms(self, slots: Ints) -> Ints:
        """The timestamp of each device's newest stored record, or `NONE`."""
        return self._newest_ms[slots]

    def repeats_newest(self, slots: Ints, ts: Ints, fingerprint: Ints) -> Mask:
        """The records that are surely their device's newest stored one, as most resends are."""
        same: Mask = (ts == self._newest_ms[slots]) & (fingerprint == self._newest_fingerprint[slots])
        same &= fingerprint != 0
        return same

    def note_readings(self, slots: Ints, ts: Ints, fingerprint: Ints) -> None:
        np.maximum.at(self._newest_ms, slots, ts)
        newest = ts == self._newest_ms[slots]
        self._newest_fingerprint[slots[newest]] = fingerprint[newest]

    def find(self, slots: Ints, key_ids: Ints) -> Ints:
        """Each series' number, or `NONE`."""
        codes = slots << 32 | key_ids
        places = np.searchsorted(self._series_codes, codes)
        return np.where(self._series_codes[places] == codes, self._series_numbers[places], np.int64(NONE))

    def events(self, slots: Ints, ts: Ints, runs: PointRuns, cells: Floats) -> Events:
        """Group points by series. `slots` and `ts` have one entry a reading.

        A device's readings must be numbered by timestamp, and then by arrival.
        """
        codes = (slots * (int(runs.key_id.max(initial=0)) + 1)).take(runs.reading)
        codes += runs.key_id
        order = stable_order(codes)
        starts, start = run_starts(codes.take(order)), runs.reading.take(order)
        if (~starts[1:] & (start[1:] < start[:-1])).any():  # A key has changed its type.
            by_reading = stable_order(np.cumsum(starts) * len(ts) + start)
            order, start = order[by_reading], start[by_reading]
        first = np.flatnonzero(starts)
        series = self._series(slots[start[first]], runs.key_id[order[first]])

        length, step = runs.length.take(order), runs.step.take(order)
        reading = spans(start, length)
        cell = np.repeat(step, length)
        cell *= reading
        cell += np.repeat(runs.cell.take(order) - step * start, length)
        counts = np.diff(offsets_of(length)[first], append=len(reading))
        return Events(series, counts, ts.take(reading), reading, cells.take(cell))

    def latest(self, series: Ints) -> tuple[Ints, Floats]:
        """Each series' latest timestamp and cell. A series that is `NONE` has the timestamp `NONE`."""
        ts, cells = np.full(len(series), NONE), np.zeros(len(series))
        held = series != NONE
        ts[held], cells[held] = self._latest_ms[series[held]], self._latest_cell[series[held]]
        return ts, cells

    def move_latest(self, events: Events) -> Ints:
        """Returns the readings that moved a latest value, and any that may have where none is loaded."""
        event = latest_events(events.ts, events.counts, self._latest_ms[events.series])
        series, event = events.series[event >= 0], event[event >= 0]
        self._latest_ms[series], self._latest_cell[series] = events.ts[event], events.cell[event]
        return events.reading[event]

    def devices(self) -> Collection[str]:
        return self._slots.keys()

    def tidy(self) -> None:
        """Call it between batches: cells held elsewhere lose their meaning."""
        if self.texts.wasteful:
            self.texts.keep_only(self._latest_cell, self.windows.rings.cells)

    def collect(self, incarnations: Mapping[str, int], now_ms: int) -> int:
        """Erase expired events, and return their number. Call it between batches: series get new numbers.

        Devices that are silent, or no longer in the given incarnation, are forgotten whole.
        """
        expired = self.windows.expire(now_ms)
        slots = np.fromiter(self._slots.values(), np.int64, len(self._slots))
        kept = np.zeros(self._slot_count, bool)
        kept[slots] = self._newest_ms[slots] >= self.windows.horizon_ms(now_ms)
        for key in incarnations.keys() & self._slots.keys():
            kept[self._slots[key]] &= self.knows(key, incarnations[key])
        self._keep_only(kept, slots)
        return expired

    @property
    def size_bytes(self) -> int:
        tables = _DEVICE_BYTES * self._slot_count + _SERIES_BYTES * len(self._series_codes)
        return tables + _EVENT_BYTES * len(self.windows.rings.ts) + self.texts.size_bytes

    def forget_largest_org(self) -> str:
        """Forget the devices of the organisation that takes the most, and name it. Only between batches."""
        slots, rings = np.fromiter(self._slots.values(), np.int64, len(self._slots)), self.windows.rings
        org, orgs = encoded(pc.list_element(pc.split_pattern(list(self._slots), "/", max_splits=1), 0))
        slot, series = self._series_codes[:-1] >> 32, self._series_numbers[:-1]
        # The latest value stands for the size of the series' other texts.
        sizes = _SERIES_BYTES + (rings.count[series] + 1) * (
            _EVENT_BYTES + self.texts.sizes(self._latest_cell[series])
        )
        by_slot = _DEVICE_BYTES + np.bincount(slot, sizes, self._slot_count)
        largest = int(np.bincount(org, by_slot[slots]).argmax())
        kept = np.zeros(self._slot_count, bool)
        kept[slots] = org != largest
        self._keep_only(kept, slots)
        return str(orgs[largest])

    def _keep_only(self, kept: Mask, slots: Ints) -> None:
        if not kept.all():
            self._renumber(kept, slots)
        self.windows.rings.compact()
        self.texts.keep_only(self._latest_cell, self.windows.rings.cells)

    def _renumber(self, kept: Mask, slots: Ints) -> None:
        new_slot = np.cumsum(kept) - 1
        keys = compress(self._slots, kept[slots].tolist())
        self._slots = dict(zip(keys, new_slot[slots[kept[slots]]].tolist(), strict=True))
        self._slot_count = len(self._slots)
        self._incarnation = np.append(
            self._incarnation[: len(kept)][kept], 0
        )  # `NONE` must be a valid index.
        self._newest_ms = self._newest_ms[: len(kept)][kept]
        self._newest_fingerprint = self._newest_fingerprint[: len(kept)][kept]
        self._stored_ms = self._stored_ms[: len(kept)][kept]
        self._lacks_windows = self._lacks_windows[: len(kept)][kept]

        codes, series = self._series_codes[:-1], self._series_numbers[:-1]
        stays = kept[codes >> 32]
        self.windows.clear(series[~stays])
        codes, kept_series = codes[stays], np.zeros(len(series), bool)
        kept_series[series[stays]] = True
        new_series = np.cumsum(kept_series) - 1
        self._series_codes = np.append(
            new_slot[codes >> 32] << 32 | codes & _KEY_BITS, self._series_codes[-1]
        )
        self._series_numbers = np.append(new_series[series[stays]], NONE).astype(np.int32)
        self._latest_ms = self._latest_ms[: len(series)][kept_series]
        self._latest_cell = self._latest_cell[: len(series)][kept_series]
        self._latest_loaded = self._latest_loaded[: len(series)][kept_series]
        self.windows.rings.keep_only(kept_series)

    def _series(self, slots: Ints, key_ids: Ints) -> Ints:
        """The number of each of these distinct series, which are in order. New ones get one."""
        series = self.find(slots, key_ids)
        if (new := series == NONE).any():
            codes = slots[new] << 32 | key_ids[new]
            count = len(self._series_codes) - 1
            places = np.searchsorted(self._series_codes, codes)
            self._series_codes = np.insert(self._series_codes, places, codes)
            series[new] = count + np.arange(len(codes))
            self._series_numbers = np.insert(self._series_numbers, places, series[new])
            self._latest_ms = grown(self._latest_ms, count + len(codes), NONE)
            self._latest_cell = grown(self._latest_cell, count + len(codes), 0)
            self._latest_loaded = grown(self._latest_loaded, count + len(codes), False)
            self.windows.rings.reserve(count + len(codes))
        return series

    def _series_of(self, slot: int) -> tuple[Ints, Ints]:
        """A device's key ids, in order, and the series of each."""
        rows = slice(*np.searchsorted(self._series_codes, [slot << 32, (slot + 1) << 32]))
        return self._series_codes[rows] & _KEY_BITS, self._series_numbers[rows]

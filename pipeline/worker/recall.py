"""What the store already holds of a batch's devices: from memory where it can be, else in one query."""

import numpy as np
import pyarrow as pa

from pipeline.batch.admission import Admitted
from pipeline.batch.ages import ages
from pipeline.batch.duplicates import precedents, twins
from pipeline.batch.outcome import Standing
from pipeline.batch.senders import Senders
from pipeline.clock import HOUR_MS
from pipeline.columns import Ints, Mask, as_numpy, grouped
from pipeline.control.state import ControlState
from pipeline.flows import Latest
from pipeline.state.memory import NONE, Memory
from pipeline.store import lookups
from pipeline.store.clickhouse import Store

_MILLISECONDS = pa.timestamp("ms", "UTC")


class Recall:
    def __init__(
        self, store: Store, memory: Memory, control: ControlState, senders: Senders, admitted: Admitted
    ) -> None:
        self._store, self._memory, self._control = store, memory, control
        self._senders, self._admitted = senders, admitted
        self.slots = np.full(len(senders), NONE)
        """Each sender's slot in memory, if it has a record to store."""
        self._load(np.flatnonzero(np.bincount(admitted.device, minlength=len(senders))))

    def standing(self, now_ms: int) -> Standing:
        device, ts, fingerprint = self._admitted.device, self._admitted.records.ts, self._admitted.fingerprint
        age = ages(ts, device, self._senders, self._control, now_ms)
        newest_ms = self._memory.newest_ms(self.slots[device])
        duplicate, revision = np.zeros(len(ts), bool), np.zeros(len(ts), np.int64)
        # A record newer than all of its device's cannot be stored already, and most are.
        if len(rows := np.flatnonzero((ts <= newest_ms) & ~age.uncovered)):
            asked = self._asking(device[rows], ts[rows]).append_column("fingerprint", [fingerprint[rows]])
            duplicate[rows], revision[rows] = precedents(asked, lookups.records_at(self._store, asked))
        doubtful = age.old & ~age.uncovered & ~duplicate & (ts - ts % HOUR_MS <= newest_ms)
        return Standing(
            age, self._forgotten(doubtful, now_ms), duplicate, revision, twins(device, ts, fingerprint)
        )

    def latest(self, key: str, devices: Ints) -> Latest:
        ids = [self._control.key_ids.get(org, {}).get(key, 0) for org in self._senders.orgs]
        series = self._memory.find(self.slots[devices], np.array(ids)[self._senders.org[devices]])
        ts, cells = self._memory.latest(series)
        return Latest(ts, np.where(ts == NONE, np.nan, cells), self._memory.texts.read(cells))

    def _load(self, devices: Ints) -> None:
        keys = list(map(self._senders.key.__getitem__, devices.tolist()))
        self.slots[devices], new = self._memory.slots(keys, self._senders.life[devices])
        if len(devices := devices[new]):
            asked = pa.table({**self._senders.columns(devices), "slot": self.slots[devices]})
            for stored in lookups.latest_values(self._store, asked).combine_chunks().to_batches():
                self._memory.load_latest(as_numpy(stored["slot"]), stored)

    def _forgotten(self, doubtful: Mask, now_ms: int) -> Mask:
        forgotten = np.zeros(len(doubtful), bool)
        if len(rows := np.flatnonzero(doubtful)):
            device, hour = self._admitted.device[rows], self._admitted.records.ts[rows] // HOUR_MS
            group, first = grouped(device << 32 | hour)
            asked = self._asking(device[first], hour[first] * HOUR_MS).append_column(
                "row", [np.arange(len(first))]
            )
            forgotten[rows] = np.isin(group, lookups.forgetful_hours(self._store, asked, now_ms))
        return forgotten

    def _asking(self, devices: Ints, ts: Ints) -> pa.Table:
        return pa.table({**self._senders.columns(devices), "ts": pa.array(ts, _MILLISECONDS)})

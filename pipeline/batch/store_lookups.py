"""What the store already holds of a batch's devices: from memory where it can be, else from ClickHouse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.batch.admission import Admitted
from pipeline.batch.ages import ages
from pipeline.batch.budget import Budget
from pipeline.batch.context import Context
from pipeline.batch.duplicates import precedents, twins
from pipeline.batch.senders import Senders
from pipeline.clock import DAY_MS, HOUR_MS
from pipeline.columns import Ints, Mask, grouped, offsets_of
from pipeline.control.coverage import Ages
from pipeline.flows import Latest
from pipeline.state.memory import NONE

_MILLISECONDS = pa.timestamp("ms", "UTC")
_LATEST_VALUE_BYTES = 16


@dataclass(frozen=True)
class Known:
    """What is known of each admitted record before its flow runs."""

    slots: Ints
    """Each sender's slot in memory, if it has a record. The other arrays have one entry a record."""
    ages: Ages
    forgotten: Mask
    """Its hour holds readings that are no longer known one by one, and it may be one of them."""
    stored_before: Mask
    revision: Ints
    """How many records are stored at its device and timestamp. It means nothing for one that is stored."""
    twin: Ints
    already_held: Mask
    """Its series hold all its values. Only `corrections` can tell, once the flows have run."""

    @property
    def storable(self) -> Mask:
        return ~(self.ages.uncovered | self.forgotten | self.stored_before | self.already_held)


def look_up(admitted: Admitted, context: Context, now_ms: int) -> Known:
    senders, device, ts = admitted.senders, admitted.device, admitted.records.ts
    slots, age = _slots(admitted, context), ages(ts, device, senders, context.control.state, now_ms)
    newest_ms = context.memory.newest_ms(slots[device])
    fingerprint = admitted.fingerprint
    duplicate, revision = (
        context.memory.repeats_newest(slots[device], ts, fingerprint),
        np.zeros(len(ts), np.int64),
    )
    summarised = np.zeros(len(ts), bool)
    # A record newer than all of its device's cannot be stored already, and most are.
    if len(rows := np.flatnonzero((ts <= newest_ms) & ~age.uncovered & ~duplicate)):
        asked = at_times(senders, device[rows], ts[rows]).append_column("fingerprint", [fingerprint[rows]])
        duplicate[rows], revision[rows], summarised[rows] = precedents(
            asked, context.lookups.records_at(asked)
        )
    # A plan that was shorter once may have let the raw rows of any hour go that is over a day old.
    doubtful = (ts - ts % HOUR_MS <= np.minimum(newest_ms, now_ms - DAY_MS)) & ~age.uncovered & ~duplicate
    forgotten = summarised | _forgotten(admitted, doubtful, context, now_ms)
    return Known(
        slots, age, forgotten, duplicate, revision, twins(device, ts, fingerprint), np.zeros(len(ts), bool)
    )


def latest_values(
    wanted: Sequence[tuple[str, Ints]], admitted: Admitted, known: Known, context: Context, budget: Budget
) -> list[Latest]:
    """For each key and some senders: their latest values before the batch."""
    if not wanted:
        return []
    senders, memory, ids = admitted.senders, context.memory, context.control.state.key_ids
    device = np.concatenate([devices for _, devices in wanted])
    key_id = np.concatenate(
        [
            np.array([ids.get(org, {}).get(key, 0) for org in senders.orgs], np.int64)[senders.org[devices]]
            for key, devices in wanted
        ]
    )
    first_message = np.full(len(senders), len(admitted.batch))
    np.minimum.at(first_message, admitted.device, admitted.records.message)
    slot, message = known.slots[device], first_message[device]

    lacking = (key_id > 0) & memory.lacks_latest(slot, key_id)
    held_bytes = memory.texts.sizes(memory.latest(memory.find(slot, key_id))[1])
    budget.reserve(message, (_LATEST_VALUE_BYTES + held_bytes * ~lacking).astype(np.float64))
    if len(rows := np.flatnonzero(lacking)):
        rows = rows[np.unique(slot[rows] << 32 | key_id[rows], return_index=True)[1]]
        key = np.repeat(np.arange(len(wanted)), [len(devices) for _, devices in wanted])[rows]
        columns = {"key": pa.array([name for name, _ in wanted]).take(key), "row": np.arange(len(rows))}
        asked = pa.table(senders.columns(device[rows]) | columns)
        sizes = context.lookups.latest_sizes(asked)
        budget.reserve(message[rows[sizes["row"].to_numpy()]], sizes["size"].to_numpy().astype(np.float64))
        memory.load_latest(slot[rows], key_id[rows], context.lookups.latest_values(asked))

    ts, cells = memory.latest(memory.find(slot, key_id))
    cuts = offsets_of(np.array([len(devices) for _, devices in wanted]))[1:-1]
    return [
        Latest(ts, np.where(ts == NONE, np.nan, cells), memory.texts.read(cells))
        for ts, cells in zip(np.split(ts, cuts), np.split(cells, cuts), strict=True)
    ]


def _slots(admitted: Admitted, context: Context) -> Ints:
    senders, slots = admitted.senders, np.full(len(admitted.senders), NONE)
    devices = np.flatnonzero(np.bincount(admitted.device, minlength=len(senders)))
    keys = list(map(senders.key.__getitem__, devices.tolist()))
    slots[devices], new = context.memory.slots(keys, senders.incarnation[devices])
    if len(devices := devices[new]):
        stored = context.lookups.newest_timestamps(
            pa.table(senders.columns(devices) | {"row": slots[devices]})
        )
        context.memory.load_newest(stored["row"].to_numpy(), stored["ts"].to_numpy())
    return slots


def _forgotten(admitted: Admitted, doubtful: Mask, context: Context, now_ms: int) -> Mask:
    forgotten = np.zeros(len(doubtful), bool)
    if len(rows := np.flatnonzero(doubtful)):
        device, hour = admitted.device[rows], admitted.records.ts[rows] // HOUR_MS
        group, first = grouped(device << 32 | hour)
        asked = at_times(admitted.senders, device[first], hour[first] * HOUR_MS)
        asked = asked.append_column("row", [np.arange(len(first))])
        forgotten[rows] = np.isin(group, context.lookups.forgetful_hours(asked, now_ms))
    return forgotten


def at_times(senders: Senders, devices: Ints, ts: Ints) -> pa.Table:
    return pa.table({**senders.columns(devices), "ts": pa.array(ts, _MILLISECONDS)})

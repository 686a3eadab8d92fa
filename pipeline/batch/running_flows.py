"""Run each record through the flow that governed its message."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pipeline.batch.admission import Admitted
from pipeline.batch.decoded_batch import DecodedBatch
from pipeline.batch.duplicates import after_a_twin
from pipeline.batch.flow_choice import flows_of
from pipeline.batch.pace import Pace, parsed
from pipeline.batch.senders import Senders
from pipeline.columns import Ints, Mask, as_numpy, encoded, grouped, offsets_of, run_starts, stable_order
from pipeline.control.state import ControlState
from pipeline.flows import Flow, FlowInput, FlowOutput, Latest, Saved
from pipeline.messages.points import Points
from pipeline.messages.records import Records
from pipeline.store.clickhouse import Store

StoredLatest = Callable[[str, Ints], Latest]
"""Gives a key's stored latest value for each of some devices."""


@dataclass(frozen=True)
class FlowRun:
    inbox: DecodedBatch
    senders: Senders
    admitted: Admitted
    control: ControlState
    twin: Ints
    storable: Mask
    stored_latest: StoredLatest
    pace: Pace
    store: Store

    def output(self) -> FlowOutput:
        """One row for each admitted record. Raises `Overrun`."""
        records, device = self.admitted.records, self.admitted.device
        source, sources = flows_of(
            self.store, self.control, self.senders, device, self.inbox.judged_ms[records.message]
        )
        if len(sources) == 1:
            return self._run(sources[0], records, np.arange(len(records)), [])

        # A device whose flow changes within the batch runs them in turn, each seeing what the last one saved.
        by_device = stable_order(device)
        changes = np.cumsum(run_starts(device[by_device], source[by_device]))
        turn = np.empty_like(changes)
        turn[by_device] = changes - np.maximum.accumulate(np.where(run_starts(device[by_device]), changes, 0))
        order = stable_order(turn * len(sources) + source)
        records = records.take(order)
        bounds = [*np.flatnonzero(run_starts(turn[order], source[order])).tolist(), len(order)]
        done: list[tuple[Ints, FlowOutput]] = []
        for start, end in pairwise(bounds):
            rows = order[start:end]
            earlier = [each for each in done if turn[each[0][0]] < turn[rows[0]]] if turn[rows[0]] else []
            done.append(
                (rows, self._run(sources[source[rows[0]]], records.between(start, end), rows, earlier))
            )
        return _joined([output for _, output in done], np.argsort(order))

    def _run(
        self, source: str, records: Records, rows: Ints, earlier: list[tuple[Ints, FlowOutput]]
    ) -> FlowOutput:
        flow = parsed(source)
        device, first = grouped(self.admitted.device[rows])
        devices = self.admitted.device[rows[first]]
        latest = {key: self.stored_latest(key, devices) for key in flow.latest_keys}
        storable = self.storable
        for earlier_rows, output in earlier if latest else []:
            twin = self.twin[earlier_rows]
            saved = (output.saved_as == Saved.TELEMETRY) & storable[earlier_rows]
            saved &= ~after_a_twin(grouped(twin)[0], saved)
            storable = storable & ~np.isin(self.twin, twin[saved])
            place = np.full(len(self.senders), -1)
            place[devices] = np.arange(len(devices))
            moving = np.where(saved, place[self.admitted.device[earlier_rows]], -1)
            latest = {key: _moved(value, key, output.records, moving) for key, value in latest.items()}
        batch = FlowInput(
            records=records,
            messages=self.inbox.messages,
            device=device,
            twin=self.twin[rows],
            storable=storable[rows],
            latest=latest,
            capped=dict(self._capped(flow, devices)),
        )
        return self.pace.run(source, batch, self.senders.org[devices][device])

    def _capped(self, flow: Flow, devices: Ints) -> Iterator[tuple[str, Mask]]:
        control, orgs = self.control, self.senders.orgs
        for key in flow.latest_keys:
            present = np.unique(self.senders.org[devices]).tolist()
            full = [
                at
                for at in present
                if key not in control.key_ids[orgs[at]] and not control.room_for_keys(orgs[at])
            ]
            if full:
                yield key, np.isin(self.senders.org[devices], full)


def _moved(latest: Latest, key: str, records: Records, device: Ints) -> Latest:
    """`latest` after these records. `device` gives each one's place in it, or -1 to leave the record out."""
    is_key = as_numpy(records.keys) == key
    numbers, others = (
        each.filter(is_key[each.key] & (device[each.record] >= 0))
        for each in (records.numbers, records.others)
    )
    record = np.concatenate([numbers.record, others.record])
    owner = np.concatenate([np.arange(len(latest.ts)), device[record]])
    ts = np.concatenate([latest.ts, records.ts[record]])
    order = np.lexsort((np.concatenate([np.full(len(latest.ts), -1), record]), -ts, owner))
    newest = order[run_starts(owner[order])]
    number = np.concatenate([latest.number, as_numpy(numbers.value), np.full(len(others), np.nan)])
    json = pa.concat_arrays([latest.json, pa.nulls(len(numbers), pa.string()), others.value])
    return Latest(ts[newest], number[newest], json.take(newest))


def _joined(outputs: list[FlowOutput], order: Ints) -> FlowOutput:
    parts = [output.records for output in outputs]
    key, keys = encoded(pa.concat_arrays([part.keys for part in parts]))
    first_key = offsets_of(np.array([len(part.keys) for part in parts]))
    first_row = offsets_of(np.array([len(part) for part in parts]))

    def joined(points: list[Points]) -> Points:
        return Points(
            np.concatenate([each.record + first_row[at] for at, each in enumerate(points)]),
            key[np.concatenate([each.key + first_key[at] for at, each in enumerate(points)])],
            pa.concat_arrays([each.value for each in points]),
        )

    records = Records(
        message=np.concatenate([part.message for part in parts]),
        index=np.concatenate([part.index for part in parts]),
        ts=np.concatenate([part.ts for part in parts]),
        keys=keys,
        numbers=joined([part.numbers for part in parts]),
        others=joined([part.others for part in parts]),
    )
    return replace(
        outputs[0],
        records=records.take(order),
        saved_as=np.concatenate([output.saved_as for output in outputs])[order],
        refused=[refusal for output in outputs for refusal in output.refused],
        skipped_values=sum(output.skipped_values for output in outputs),
    )

"""Run each record through the flow that governed its message."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.batch.admission import Admitted
from pipeline.batch.budget import COPIES, Budget
from pipeline.batch.context import Context
from pipeline.batch.duplicates import after_a_twin
from pipeline.batch.store_lookups import Known, latest_values
from pipeline.columns import Ints, Mask, as_numpy, encoded, grouped, offsets_of, run_starts, stable_order
from pipeline.flows import Flow, FlowInput, FlowOutput, Latest, Saved
from pipeline.messages.latest_rule import latest_events
from pipeline.messages.limits import MAX_VALUE_BYTES
from pipeline.messages.points import Points
from pipeline.messages.records import Records


@dataclass(frozen=True)
class _Group:
    """Records that run one flow together."""

    source: str
    flow: Flow
    turn: int
    """A device whose flow changes within the batch runs them in turn, each seeing what the last one saved."""
    rows: Ints
    records: Records
    devices: Ints
    """Their distinct senders."""
    device: Ints
    """Each record's place in `devices`."""
    org: Ints


class Flows:
    """A batch's flows, ready to run. The memory that they will need has been reserved."""

    def __init__(self, admitted: Admitted, known: Known, context: Context, budget: Budget) -> None:
        self._admitted, self._known, self._context, self._budget = admitted, known, context, budget
        self._groups = [self._group(*each) for each in _by_flow(admitted, *context.choose_flows(admitted))]
        wanted = [(key, group.devices) for group in self._groups for key in sorted(group.flow.latest_keys)]
        values = iter(latest_values(wanted, admitted, known, context, budget))
        self._latest = [{key: next(values) for key in sorted(each.flow.latest_keys)} for each in self._groups]
        for group, latest in zip(self._groups, self._latest, strict=True):
            lengths = (pc.max(pc.binary_length(each.json)).as_py() or 0 for each in latest.values())
            stored_bytes = MAX_VALUE_BYTES if group.turn else max(lengths, default=0)
            growth = group.flow.memory_bytes(group.records, admitted.batch.messages, stored_bytes)
            budget.reserve(group.records.message, growth)

    @property
    def read_latest(self) -> bool:
        return any(self._latest)

    def run(self, storable: Mask) -> FlowOutput:
        """One row for each admitted record. Only the `storable` ones can move a latest value."""
        done: list[tuple[_Group, FlowOutput]] = []
        for group, latest in zip(self._groups, self._latest, strict=True):
            earlier = [each for each in done if each[0].turn < group.turn] if latest and group.turn else []
            batch = self._input(group, latest, earlier, storable)
            steps = self._context.start_flow(group.flow, batch)
            done.append((group, self._budget.run((group.source, *_inputs(batch)), steps, group.org)))
        if len(done) == 1:
            output = done[0][1]
        else:
            order = np.argsort(np.concatenate([group.rows for group, _ in done]))
            output = _joined([output for _, output in done], order)
        return replace(output, records=output.records.packed())

    def _group(self, source: str, turn: int, rows: Ints, records: Records) -> _Group:
        sender = self._admitted.device[rows]
        (device, first), org = grouped(sender), self._admitted.senders.org[sender]
        flow = self._budget.run(source, self._context.load_flow(source), org)
        self._budget.reserve(records.message[:1], np.full(min(len(records), 1), flow.compiled_bytes / COPIES))
        return _Group(source, flow, turn, rows, records, sender[first], device, org)

    def _input(
        self,
        group: _Group,
        latest: dict[str, Latest],
        earlier: list[tuple[_Group, FlowOutput]],
        storable: Mask,
    ) -> FlowInput:
        twins = self._known.twin
        for before, output in earlier:
            twin = twins[before.rows]
            saved = (output.saved_as == Saved.TELEMETRY) & storable[before.rows]
            saved &= ~after_a_twin(grouped(twin)[0], saved)
            storable = storable & ~np.isin(twins, twin[saved])
            place = np.full(len(self._admitted.senders), -1)
            place[group.devices] = np.arange(len(group.devices))
            moving = np.where(saved, place[self._admitted.device[before.rows]], -1)
            latest = {key: _moved(value, key, output.records, moving) for key, value in latest.items()}
        return FlowInput(
            records=group.records,
            messages=self._admitted.batch.messages,
            device=group.device,
            twin=twins[group.rows],
            storable=storable[group.rows],
            latest=latest,
            capped=dict(self._capped(group)),
        )

    def _capped(self, group: _Group) -> Iterator[tuple[str, Mask]]:
        state, orgs = self._context.control.state, self._admitted.senders.orgs
        for key in group.flow.latest_keys:
            org = self._admitted.senders.org[group.devices]
            full = [
                at
                for at in np.unique(org).tolist()
                if key not in state.key_ids[orgs[at]] and not state.room_for_keys(orgs[at])
            ]
            if full:
                yield key, np.isin(org, full)


def _by_flow(
    admitted: Admitted, source: Ints, sources: Sequence[str]
) -> Iterator[tuple[str, int, Ints, Records]]:
    """Each group's source, turn, rows and records, in order of turn."""
    records, device = admitted.records, admitted.device
    if len(sources) == 1:
        yield sources[0], 0, np.arange(len(records)), records
        return
    by_device = stable_order(device)
    changes = np.cumsum(run_starts(device[by_device], source[by_device]))
    turn = np.empty_like(changes)
    turn[by_device] = changes - np.maximum.accumulate(np.where(run_starts(device[by_device]), changes, 0))
    order = stable_order(turn * len(sources) + source)
    records = records.take(order)
    for start, end in pairwise(
        [*np.flatnonzero(run_starts(turn[order], source[order])).tolist(), len(order)]
    ):
        rows = order[start:end]
        yield sources[source[rows[0]]], int(turn[rows[0]]), rows, records.between(start, end)


def _inputs(batch: FlowInput) -> list[Hashable]:
    """All that a deletion, a plan or the clock could change between attempts. Then a flow starts again."""
    arrays = [batch.records.message, batch.records.index, batch.storable, *batch.capped.values()]
    arrays += [latest.ts for latest in batch.latest.values()]
    return [*batch.capped, *(array.tobytes() for array in arrays)]


def _moved(latest: Latest, key: str, records: Records, device: Ints) -> Latest:
    """`latest` after these records. `device` gives each one's place in it, or -1 to leave the record out."""
    is_key = as_numpy(records.keys) == key
    numbers, others = (
        each.filter(is_key[each.key] & (device[each.record] >= 0))
        for each in (records.numbers, records.others)
    )
    record, holder = np.concatenate([numbers.record, others.record]), np.arange(len(latest.ts))
    if len(order := np.lexsort((record, device[record]))):
        devices, counts = np.unique(device[record], return_counts=True)
        event = latest_events(records.ts[record[order]], counts, latest.ts[devices])
        holder[devices[event >= 0]] = len(latest.ts) + order[event[event >= 0]]
    ts = np.concatenate([latest.ts, records.ts[record]])
    number = np.concatenate([latest.number, as_numpy(numbers.value), np.full(len(others), np.nan)])
    json = pa.concat_arrays([latest.json, pa.nulls(len(numbers), pa.string()), others.value])
    return Latest(ts[holder], number[holder], json.take(holder))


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

"""Decide all that a batch changes. The only writes here are requests for new key ids."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.batch import saves
from pipeline.batch.accounts import Tally, usage_rows
from pipeline.batch.admission import Admitted
from pipeline.batch.budget import Budget
from pipeline.batch.context import Context
from pipeline.batch.corrections import Moments, Overlap, moments_of, overlap_of, replaced_rows
from pipeline.batch.dead_letters import DeadLetter, dead_letters_of
from pipeline.batch.key_ids import KeyUse, Numbered
from pipeline.batch.outcomes import Outcomes, outcomes_of
from pipeline.batch.running_flows import Flows
from pipeline.batch.store_lookups import Known, look_up
from pipeline.columns import Floats, Ints, Mask, as_numpy, grouped, offsets_of
from pipeline.control.events import AddKeys
from pipeline.flows import FlowOutput
from pipeline.messages.records import Records
from pipeline.metrics import stage_duration
from pipeline.state.memory import Memory
from pipeline.state.windows import Events
from pipeline.store.head import MAY_MOVE_LATEST, MOVES_LATEST, MOVES_NO_LATEST

_RECORD_BYTES, _VALUE_BYTES, _DISTINCT_KEY_BYTES = 64, 16, 128


@dataclass(frozen=True)
class Saved:
    """What the flows would save, and what of that is within the key cap."""

    output: FlowOutput
    wanted: Mask
    """The records that would be stored if every key had an id."""
    numbered: Numbered


@dataclass(frozen=True)
class Decision:
    admitted: Admitted
    saved: Saved
    outcomes: Outcomes
    rows: list[pa.RecordBatch]
    """Readings, attributes and their count, for the head."""
    events: Events
    """For the windows, once the batch is committed."""
    dead_letters: list[DeadLetter]
    tally: Tally
    skipped_values: int
    skipped_keys: int

    @property
    def has_readings(self) -> Mask:
        """For each message."""
        stored = self.admitted.records.message[self.outcomes.readings]
        return np.bincount(stored, minlength=len(self.admitted.batch)) > 0


def decide(admitted: Admitted, context: Context, budget: Budget, now_ms: int) -> Decision:
    """It moves latest values in memory, which is therefore void unless the batch commits.

    It raises `OverBudget` before it has moved any.
    """
    budget.begin_attempt()
    budget.reserve(admitted.records.message, _memory_bytes(admitted.records))
    with stage_duration.labels("deduplicate").time():
        known = look_up(admitted, context, now_ms)
    with stage_duration.labels("flow").time():
        flows, moments = Flows(admitted, known, context, budget), moments_of(admitted, known, budget)
        for _ in range(
            2
        ):  # Once a plan reaches its cap, a key that was counted on may be left out after all.
            output, known, overlap = _settled(flows, moments, admitted, known, context)
            saved, reached_a_cap = _with_key_ids(output, admitted, known, context, budget)
            if not reached_a_cap:
                break
        budget.reserve(*_key_list_bytes(saved.numbered, admitted.records.message))
    with stage_duration.labels("latest").time():
        outcomes = outcomes_of(admitted, known, saved.output, saved.numbered.counts() > 0)
        readings, events = _readings(
            admitted, known, saved.numbered, outcomes, overlap, context.memory, now_ms
        )
    attributes = _attributes(admitted, saved.numbered, outcomes)
    dead_letters = dead_letters_of([*admitted.refused, *outcomes.refused])

    kept = saved.numbered.counts()
    capped = (saved.output.records.counts() - kept) * (saved.wanted & ~outcomes.duplicates)
    skipped = admitted.skipped * ~outcomes.duplicates
    # Only numbers of an old reading have a history.
    points = np.where(known.ages.old, saved.numbered.numbers.sizes, kept) * outcomes.readings
    tally = _tally(admitted, outcomes, points, skipped + capped, dead_letters)
    return Decision(
        admitted=admitted,
        saved=saved,
        outcomes=outcomes,
        rows=[*readings, attributes, usage_rows(admitted, "data_points", tally.stored_points)],
        events=events,
        dead_letters=dead_letters,
        tally=tally,
        skipped_values=int(skipped.sum()) + saved.output.skipped_values,
        skipped_keys=int(capped.sum()),
    )


def _memory_bytes(records: Records) -> Floats:
    """What each record takes as it was sent. Work on a key's name is shared by the values that have it."""
    counts, others = records.counts(), records.others
    text_bytes = offsets_of(as_numpy(pc.binary_length(others.value)))[offsets_of(others.counts(len(records)))]
    key_bytes = _DISTINCT_KEY_BYTES * min(len(records.keys) / max(int(counts.sum()), 1), 1.0)
    return _RECORD_BYTES + (_VALUE_BYTES + key_bytes) * counts + np.diff(text_bytes)


def _key_list_bytes(numbered: Numbered, message: Ints) -> tuple[Ints, Floats]:
    """Each layout's keys are written out once, and charged to the first message that has them."""
    lengths, messages, sizes = as_numpy(pc.binary_length(numbered.keys)), [], []
    for points in (numbered.numbers, numbered.others):
        _, first = grouped(points.layout)
        ends = offsets_of(lengths[points.layouts.key])[offsets_of(points.layouts.counts)]
        messages.append(message[first])
        sizes.append(np.diff(ends)[points.layout[first]])
    return np.concatenate(messages), np.concatenate(sizes) / 2  # They are copied less often than values.


def _settled(
    flows: Flows, moments: Moments, admitted: Admitted, known: Known, context: Context
) -> tuple[FlowOutput, Known, Overlap | None]:
    """Run the flows, and find the records that their series hold already.

    Such a record moves no latest value, so flows that read those run again. Each run settles a record.
    """
    while True:
        output = flows.run(known.storable)
        overlap = overlap_of(moments, admitted, known, output, context)
        if overlap is None or np.array_equal(overlap.already_held, known.already_held):
            return output, known, overlap
        known = replace(known, already_held=overlap.already_held)
        if not flows.read_latest:
            return output, known, overlap


def _with_key_ids(
    output: FlowOutput, admitted: Admitted, known: Known, context: Context, budget: Budget
) -> tuple[Saved, bool]:
    """Give ids to the new keys that are saved, and say whether that brought a plan to its cap."""
    senders, control = admitted.senders, context.control
    uncapped = outcomes_of(admitted, known, output, output.records.counts() > 0)
    wanted = uncapped.readings | uncapped.attributes
    use = KeyUse(output.records, senders.org[admitted.device], senders.orgs)
    asking: set[str] = set()
    place = {org: at for at, org in enumerate(senders.orgs)}
    for keys in use.requests(control.state, wanted):
        with budget.step(np.array([place[org] for org, _ in keys])):
            control.submit(AddKeys(keys))
        asking.update(org for org, _ in keys)
    reached_a_cap = not all(map(control.state.room_for_keys, asking))
    return Saved(output, wanted, use.numbered(control.state)), reached_a_cap


def _readings(
    admitted: Admitted,
    known: Known,
    numbered: Numbered,
    outcomes: Outcomes,
    overlap: Overlap | None,
    memory: Memory,
    now_ms: int,
) -> tuple[list[pa.RecordBatch], Events]:
    device, ts = admitted.device, admitted.records.ts
    readings = saves.saves_of(numbered, device, ts, saves.in_storage_order(outcomes.readings, device, ts))
    events = saves.events_of(readings, known.slots, memory)
    slots, fingerprint = known.slots[readings.device], admitted.fingerprint[readings.rows]
    certainty = np.where(readings.ts > memory.newest_ms(slots), MOVES_LATEST, MAY_MOVE_LATEST)
    memory.note_readings(slots, readings.ts, fingerprint)
    moves = np.bincount(memory.move_latest(events), minlength=len(readings.rows)) > 0
    revision = saves.revisions(readings, known.revision)
    columns: dict[str, Ints | Mask] = {
        "revision": revision,
        "arrived_at": admitted.batch.arrival_ms[admitted.records.message[readings.rows]],
        "age": known.ages.old[readings.rows],
        "moves_latest": np.where(moves, certainty, MOVES_NO_LATEST),
        "is_recent": readings.ts >= memory.windows.horizon_ms(now_ms),
        "fingerprint": fingerprint,
    }
    replaced = [replaced_rows(overlap, admitted, readings.rows, revision)] if overlap else []
    return [saves.reading_rows(readings, admitted.senders, columns), *replaced], events


def _attributes(admitted: Admitted, numbered: Numbered, outcomes: Outcomes) -> pa.RecordBatch:
    batch, records = admitted.batch, admitted.records
    attributes = saves.saves_of(numbered, admitted.device, records.ts, np.flatnonzero(outcomes.attributes))
    # A replay must not undo what has arrived since.
    set_ms = np.where(batch.replayed, batch.arrival_ms, batch.appended_ms)
    return saves.attribute_rows(attributes, admitted.senders, set_ms[records.message[attributes.rows]])


def _tally(
    admitted: Admitted, outcomes: Outcomes, points: Ints, skipped: Ints, dead_letters: list[DeadLetter]
) -> Tally:
    def by_message(counts: Ints | Mask) -> Ints:
        return np.bincount(admitted.records.message, counts, len(admitted.batch)).astype(np.int64)

    sent = as_numpy(admitted.batch.messages["records"].value_lengths())
    refused = np.zeros(len(admitted.batch), np.int64)
    for letter in dead_letters:
        refused[letter.message] = len(letter.places) or sent[letter.message]
    stored = by_message(outcomes.readings | outcomes.attributes)
    return Tally(stored, by_message(points), by_message(outcomes.duplicates), by_message(skipped), refused)

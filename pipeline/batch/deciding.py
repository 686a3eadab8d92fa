"""Decide all that a batch changes. The only writes here are requests for new key ids."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.batch import saves
from pipeline.batch.accounts import Tally, usage_rows
from pipeline.batch.admission import Admitted
from pipeline.batch.budget import Budget
from pipeline.batch.context import Context
from pipeline.batch.dead_letters import DeadLetter, dead_letters_of
from pipeline.batch.key_ids import KeyUse, Numbered
from pipeline.batch.outcomes import Outcomes, outcomes_of
from pipeline.batch.running_flows import Flows
from pipeline.batch.store_lookups import Known, look_up
from pipeline.columns import Floats, Ints, Mask, as_numpy, offsets_of
from pipeline.control.events import AddKeys
from pipeline.flows import FlowOutput
from pipeline.messages.records import Records
from pipeline.metrics import stage_duration
from pipeline.state.memory import Memory
from pipeline.state.windows import Events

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
    """Readings, attributes and their count, for the journal."""
    events: Events
    """For the windows, once the batch is committed."""
    dead_letters: list[DeadLetter]
    tally: Tally
    skipped_values: int
    skipped_keys: int


def decide(admitted: Admitted, context: Context, budget: Budget, now_ms: int) -> Decision:
    """It moves latest values in memory, which is therefore void unless the batch commits.

    It raises `OverBudget` before it has moved any.
    """
    budget.begin_attempt()
    budget.reserve(admitted.records.message, _memory_bytes(admitted.records))
    with stage_duration.labels("deduplicate").time():
        known = look_up(admitted, context, now_ms)
    with stage_duration.labels("flow").time():
        flows = Flows(admitted, known, context, budget)
        saved, reached_a_cap = _with_key_ids(flows.run(), admitted, known, context, budget)
        if reached_a_cap:  # A key that a flow read as `latest` may have been left out after all.
            saved, _ = _with_key_ids(flows.run(), admitted, known, context, budget)
    with stage_duration.labels("latest").time():
        outcomes = outcomes_of(admitted, known, saved.output, saved.numbered.counts() > 0)
        readings, events = _readings(admitted, known, saved.numbered, outcomes, context.memory, now_ms)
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
        rows=[readings, attributes, usage_rows(admitted, "data_points", tally.stored_points)],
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
    admitted: Admitted, known: Known, numbered: Numbered, outcomes: Outcomes, memory: Memory, now_ms: int
) -> tuple[pa.RecordBatch, Events]:
    device, ts = admitted.device, admitted.records.ts
    readings = saves.saves_of(numbered, device, ts, saves.in_storage_order(outcomes.readings, device, ts))
    events = saves.events_of(readings, known.slots, memory)
    memory.note_readings(known.slots[readings.device], readings.ts)
    columns: dict[str, Ints | Mask] = {
        "arrived_at": admitted.batch.judged_ms[admitted.records.message[readings.rows]],
        "revision": saves.revisions(readings, known.revision),
        "fingerprint": admitted.fingerprint[readings.rows],
        "moves_latest": np.bincount(memory.move_latest(events), minlength=len(readings.rows)) > 0,
        "is_recent": readings.ts >= memory.windows.horizon_ms(now_ms),
    }
    return saves.reading_rows(readings, admitted.senders, known.ages.old, columns), events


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

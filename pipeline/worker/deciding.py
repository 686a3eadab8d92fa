"""Decide all that a batch changes. The only writes here are requests for new key ids."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pipeline.batch import saves
from pipeline.batch.accounts import Tally
from pipeline.batch.admission import Admitted
from pipeline.batch.dead_letters import Letter, letters_of
from pipeline.batch.decoded_batch import DecodedBatch
from pipeline.batch.key_ids import KeyUse, Numbered
from pipeline.batch.outcome import Fates, Standing, fates
from pipeline.batch.pace import Pace
from pipeline.batch.running_flows import FlowRun
from pipeline.batch.senders import Senders
from pipeline.columns import Ints, Mask, as_numpy
from pipeline.control.events import AddKeys
from pipeline.control.log import ControlLog
from pipeline.flows import FlowOutput
from pipeline.metrics import stage_duration
from pipeline.state.memory import Memory
from pipeline.state.windows import Events
from pipeline.store.clickhouse import Store
from pipeline.worker.recall import Recall


@dataclass(frozen=True)
class Decided:
    rows: list[pa.RecordBatch]
    """Readings and attributes, for the journal."""
    events: Events
    letters: list[Letter]
    tally: Tally
    skipped_values: int
    skipped_keys: int


class Decider:
    """For one batch. It moves latest values in `memory`, which is therefore void unless the batch commits."""

    def __init__(
        self, control: ControlLog, inbox: DecodedBatch, senders: Senders, admitted: Admitted
    ) -> None:
        self._control, self._inbox, self._senders, self._admitted = control, inbox, senders, admitted

    def decide(self, store: Store, memory: Memory, pace: Pace, now_ms: int) -> Decided:
        """Raises `Overrun` before it has moved anything."""
        inbox, senders, admitted = self._inbox, self._senders, self._admitted
        with stage_duration.labels("deduplicate").time():
            recall = Recall(store, memory, self._control.state, senders, admitted)
            standing = recall.standing(now_ms)
        with stage_duration.labels("flow").time():
            run = FlowRun(
                inbox,
                senders,
                admitted,
                self._control.state,
                standing.twin,
                standing.storable,
                recall.latest,
                pace,
                store,
            )
            output, wanted, numbered, reached_a_cap = self._numbered(run, standing)
            if reached_a_cap:  # A key that a flow read as `latest` may have been left out after all.
                output, wanted, numbered, _ = self._numbered(run, standing)
        with stage_duration.labels("latest").time():
            kept = numbered.counts()
            fate = fates(admitted, standing, output, kept > 0)
            device, ts = admitted.device, admitted.records.ts
            readings = saves.saves_of(numbered, device, ts, saves.in_storage_order(fate.readings, device, ts))
            events = saves.events_of(readings, recall.slots, memory)
            memory.note_readings(recall.slots[readings.device], readings.ts)
            moves_latest = np.bincount(memory.move_latest(events), minlength=len(readings.rows)) > 0
        columns: dict[str, Ints | Mask] = {
            "arrived_at": inbox.judged_ms[admitted.records.message[readings.rows]],
            "revision": saves.revisions(readings, standing.revision),
            "fingerprint": admitted.fingerprint[readings.rows],
            "moves_latest": moves_latest,
            "is_recent": readings.ts >= memory.windows.horizon_ms(now_ms),
        }
        rows = [
            saves.reading_rows(readings, senders, standing.ages.old, columns),
            self._attribute_rows(numbered, fate),
        ]
        letters = letters_of([*admitted.refused, *fate.refused])

        capped = (output.records.counts() - kept) * ((wanted.readings | wanted.attributes) & ~fate.duplicates)
        skipped = admitted.skipped * ~fate.duplicates
        # Only numbers of an old reading have a history.
        points = np.where(standing.ages.old, numbered.numbers.sizes, kept) * fate.readings
        tally = self._tally(fate, points, skipped + capped, letters)
        return Decided(
            rows, events, letters, tally, int(skipped.sum()) + output.skipped_values, int(capped.sum())
        )

    def _numbered(self, run: FlowRun, standing: Standing) -> tuple[FlowOutput, Fates, Numbered, bool]:
        """Run the flows and give ids to the keys that they save.

        Also gives the records' fates if every key had an id, and says whether a cap was reached.
        """
        output, admitted = run.output(), self._admitted
        output = replace(output, records=output.records.packed())
        wanted = fates(admitted, standing, output, output.records.counts() > 0)
        use = KeyUse(output.records, self._senders.org[admitted.device], self._senders.orgs)
        requests = use.requests(self._control.state, wanted.readings | wanted.attributes)
        for keys in requests:
            self._control.submit(AddKeys(keys))
        state = self._control.state
        reached_a_cap = any(not state.room_for_keys(org) for keys in requests for org, _ in keys)
        return output, wanted, use.numbered(state), reached_a_cap

    def _attribute_rows(self, numbered: Numbered, fate: Fates) -> pa.RecordBatch:
        inbox, records = self._inbox, self._admitted.records
        attributes = saves.saves_of(
            numbered, self._admitted.device, records.ts, np.flatnonzero(fate.attributes)
        )
        # A replay must not undo what has arrived since.
        set_ms = np.where(inbox.replayed, inbox.arrival_ms, inbox.appended_ms)
        return saves.attribute_rows(attributes, self._senders, set_ms[records.message[attributes.rows]])

    def _tally(self, fate: Fates, points: Ints, skipped: Ints, letters: list[Letter]) -> Tally:
        records = self._admitted.records

        def by_message(counts: Ints | Mask) -> Ints:
            return np.bincount(records.message, counts, len(self._inbox)).astype(np.int64)

        sent = as_numpy(self._inbox.messages["records"].value_lengths())
        refused = np.zeros(len(self._inbox), np.int64)
        for letter in letters:
            refused[letter.message] = len(letter.places) or sent[letter.message]
        stored = by_message(fate.readings | fate.attributes)
        return Tally(stored, by_message(points), by_message(fate.duplicates), by_message(skipped), refused)

"""What becomes of each record, given what is stored already and what its flow did."""

from dataclasses import dataclass

import numpy as np

from pipeline.batch.admission import Admitted
from pipeline.batch.duplicates import after_a_twin
from pipeline.batch.store_lookups import Known
from pipeline.columns import Ints, Mask
from pipeline.flows import FlowOutput, Saved
from pipeline.messages.limits import MAX_RECORDS, Reason
from pipeline.messages.records import Records
from pipeline.messages.refusals import Refusal, refusals

_TOO_OLD = "the reading is older than the plan keeps"
_FORGOTTEN = "its hour holds readings that are no longer known one by one, so it could be counted twice"


@dataclass(frozen=True)
class Outcomes:
    readings: Mask
    attributes: Mask
    duplicates: Mask
    too_old: Mask
    refused: list[Refusal]


def outcomes_of(admitted: Admitted, known: Known, output: FlowOutput, has_values: Mask) -> Outcomes:
    """`has_values` says which records have a value left to store."""
    records = admitted.records
    telemetry = output.saved_as == Saved.TELEMETRY
    attributes = output.saved_as == Saved.ATTRIBUTES
    storable = telemetry & known.storable & has_values
    duplicates = (known.stored_before | known.already_held | after_a_twin(known.twin, storable)) & ~attributes

    failed = _rows_of(output.refused, records)
    refused = [
        refusal for refusal, spared in zip(output.refused, duplicates[failed], strict=True) if not spared
    ]
    too_old = (known.ages.uncovered | known.forgotten) & telemetry & ~duplicates
    for faulty, detail in ((known.ages.uncovered, _TOO_OLD), (known.forgotten, _FORGOTTEN)):
        rows = np.flatnonzero(faulty & too_old)
        refused += refusals(records.message[rows], records.index[rows], Reason.TOO_OLD, detail)
    return Outcomes(storable & ~duplicates, attributes & has_values, duplicates, too_old, refused)


def _rows_of(refused: list[Refusal], records: Records) -> Ints:
    places = np.array([refusal.message * MAX_RECORDS + refusal.record for refusal in refused], np.int64)
    return np.searchsorted(records.message * MAX_RECORDS + records.index, places)

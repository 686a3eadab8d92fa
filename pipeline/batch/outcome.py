"""The fate of each record, once the flow and the key dictionary have spoken."""

from dataclasses import dataclass

import numpy as np

from pipeline.batch.admission import Admitted
from pipeline.batch.duplicates import after_a_twin
from pipeline.columns import Ints, Mask
from pipeline.control.coverage import Ages
from pipeline.flows import FlowOutput, Saved
from pipeline.messages.limits import MAX_RECORDS, Reason
from pipeline.messages.records import Records
from pipeline.messages.refusals import Refusal, refusals

_TOO_OLD = "the reading is older than the plan keeps"
_FORGOTTEN = "its hour holds readings whose fingerprints have expired, so it could be counted twice"


@dataclass(frozen=True)
class Standing:
    """What is known of each admitted record before its flow runs."""

    ages: Ages
    forgotten: Mask
    """Its hour may hold it already, and there is no telling."""
    stored_before: Mask
    revision: Ints
    twin: Ints

    @property
    def storable(self) -> Mask:
        return ~(self.ages.uncovered | self.forgotten | self.stored_before)


@dataclass(frozen=True)
class Fates:
    readings: Mask
    attributes: Mask
    duplicates: Mask
    refused: list[Refusal]


def fates(admitted: Admitted, standing: Standing, output: FlowOutput, has_values: Mask) -> Fates:
    """`has_values` says which records have a value left to store."""
    records = admitted.records
    telemetry = output.saved_as == Saved.TELEMETRY
    attributes = output.saved_as == Saved.ATTRIBUTES
    storable = telemetry & standing.storable & has_values
    duplicates = (standing.stored_before | after_a_twin(standing.twin, storable)) & ~attributes

    failed = _rows_of(output.refused, records)
    refused = [
        refusal for refusal, spared in zip(output.refused, duplicates[failed], strict=True) if not spared
    ]
    for faulty, detail in ((standing.ages.uncovered, _TOO_OLD), (standing.forgotten, _FORGOTTEN)):
        rows = np.flatnonzero(faulty & telemetry & ~duplicates)
        refused += refusals(records.message[rows], records.index[rows], Reason.TOO_OLD, detail)
    return Fates(storable & ~duplicates, attributes & has_values, duplicates, refused)


def _rows_of(refused: list[Refusal], records: Records) -> Ints:
    places = np.array([refusal.message * MAX_RECORDS + refusal.record for refusal in refused], np.int64)
    return np.searchsorted(records.message * MAX_RECORDS + records.index, places)

"""Which of a batch's messages and records are this worker's to store."""

from dataclasses import dataclass

import numpy as np

from pipeline.batch.decoded_batch import DecodedBatch
from pipeline.batch.senders import Senders
from pipeline.columns import Ints, Mask, as_numpy
from pipeline.messages.limits import Reason
from pipeline.messages.records import Records
from pipeline.messages.refusals import WHOLE_MESSAGE, Refusal, refusals


@dataclass(frozen=True)
class Admitted:
    batch: DecodedBatch
    senders: Senders
    due: Mask
    """The messages that were considered."""
    away: Mask
    """Messages to forward."""
    settled: Mask
    """Messages whose fate is decided here."""
    accepted: Mask
    """Settled messages that are not refused in full."""
    erased: Mask
    """Messages that arrived before their device was deleted."""
    refused: list[Refusal]
    records: Records
    """What goes on to the flows. The arrays below have one entry a record."""
    device: Ints
    fingerprint: Ints
    skipped: Ints


def admit(batch: DecodedBatch, senders: Senders, due: Mask) -> Admitted:
    device = senders.of_message
    of_unknown_orgs = np.flatnonzero(~senders.known[device])
    refused = [
        *batch.undecodable,
        *refusals(of_unknown_orgs, None, Reason.UNKNOWN_ORG, "the organisation does not exist"),
        *batch.valid.refused,
    ]
    malformed = np.zeros(len(batch), bool)
    faults = [*batch.undecodable, *batch.valid.refused]
    malformed[[refusal.message for refusal in faults if refusal.record == WHOLE_MESSAGE]] = True
    whole = malformed | ~senders.known[device]
    # By the bytes alone: a home skips what lies before its mark, so a replay must forward the same messages.
    away = due & ~malformed & (senders.home[device] != batch.partition)
    settled = due & ~away
    erased = batch.arrival_ms <= senders.deleted_ms[device]

    records = batch.valid.records
    has_no_records = as_numpy(batch.messages["records"].value_lengths()) == 0
    has_valid_record = np.bincount(records.message, minlength=len(batch)) > 0
    accepted = settled & ~whole & (has_valid_record | has_no_records)

    wanted = (accepted & ~erased)[records.message]
    chosen = {message: set(places) for message, places in batch.replays.items() if places}
    for message in chosen:
        rows = slice(*np.searchsorted(records.message, [message, message + 1]))
        wanted[rows] &= np.isin(records.index[rows], batch.replays[message])
    refused = [
        refusal
        for refusal in refused
        if settled[refusal.message]
        and not erased[refusal.message]
        and (
            refusal.record == WHOLE_MESSAGE or refusal.record in chosen.get(refusal.message, [refusal.record])
        )
    ]

    fingerprint, skipped = batch.valid.fingerprint, batch.valid.skipped
    if not wanted.all():
        records, fingerprint, skipped = (
            records.take(np.flatnonzero(wanted)),
            fingerprint[wanted],
            skipped[wanted],
        )
    return Admitted(
        batch,
        senders,
        due,
        away,
        settled,
        accepted,
        erased,
        refused,
        records,
        device[records.message],
        fingerprint,
        skipped,
    )

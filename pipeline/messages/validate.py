"""Turn decoded messages into the valid records that flows take, each with its fingerprint."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, as_numpy
from pipeline.messages import json_text
from pipeline.messages.checks import check
from pipeline.messages.fingerprint import fingerprints
from pipeline.messages.points import Points
from pipeline.messages.records import Records
from pipeline.messages.refusals import Refusal


@dataclass(frozen=True)
class Validated:
    records: Records
    """In the order sent."""
    fingerprint: Ints
    """One for each of `records`."""
    refused: list[Refusal]
    """The first fault of each refused message or record."""
    skipped: Ints
    """How many nulls, NaNs and infinities were left out of each record."""


def validate(messages: pa.RecordBatch, arrival_ms: Ints) -> Validated:
    sent = check(messages, arrival_ms)
    (numbers, booleans, texts, jsons), parsed = sent.maps, sent.parsed

    texts = texts.with_values(texts.value.dictionary_encode())  # Both of their readers want it.
    json_numbers = jsons.with_values(parsed["number"])
    is_other = np.isnan(as_numpy(parsed["number"])) & ~as_numpy(parsed["null"])
    all_numbers = Points.merged([numbers, json_numbers])
    finite = all_numbers.filter(np.isfinite(as_numpy(all_numbers.value))).packed(len(sent.ts))
    booleans = booleans.with_values(json_text.of_booleans(booleans.value))
    json_others = jsons.with_values(parsed["text"]).filter(is_other)
    others = Points.merged([booleans, texts.with_values(json_text.of_texts(texts.value)), json_others])

    records = Records(sent.message, sent.index, sent.ts, sent.keys, finite, others.packed(len(sent.ts)))
    fingerprint = fingerprints(len(records), sent.keys, finite, texts, Points.merged([booleans, json_others]))
    skipped = sent.key_counts - records.counts()
    if sent.refused:
        valid = np.flatnonzero(sent.valid)
        records, fingerprint, skipped = records.take(valid), fingerprint[valid], skipped[valid]
    return Validated(records, fingerprint, sent.refused, skipped)

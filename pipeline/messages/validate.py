"""Turn decoded messages into the valid records that flows take, each with its fingerprint."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, as_numpy
from pipeline.messages import json_text
from pipeline.messages.checks import check
from pipeline.messages.fingerprint import fingerprints
from pipeline.messages.records import Points, Records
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

    texts = replace(texts, value=texts.value.dictionary_encode())  # Both of their readers want it.
    json_numbers = replace(jsons, value=parsed["number"])
    is_other = np.isnan(as_numpy(parsed["number"])) & ~as_numpy(parsed["null"])
    numbers = Points.merged([numbers, json_numbers])
    numbers = numbers.filter(np.isfinite(as_numpy(numbers.value)))
    booleans = replace(booleans, value=json_text.of_booleans(booleans.value))
    jsons = replace(jsons, value=parsed["text"]).filter(is_other)
    others = Points.merged([booleans, replace(texts, value=json_text.of_texts(texts.value)), jsons])

    records = Records(sent.message, sent.index, sent.ts, sent.keys, numbers, others)
    fingerprint = fingerprints(len(records), sent.keys, numbers, texts, Points.merged([booleans, jsons]))
    skipped = sent.key_counts - records.counts()
    if sent.refused:
        valid = np.flatnonzero(sent.valid)
        records, fingerprint, skipped = records.take(valid), fingerprint[valid], skipped[valid]
    return Validated(records, fingerprint, sent.refused, skipped)

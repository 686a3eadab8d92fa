"""Mutated bytes must never raise, be misread, or harm a neighbour."""

import io
import json
import random

import fastavro
import msgspec
import numpy as np
import pyarrow as pa
import pytest
from fastavro.schema import to_parsing_canonical_form

from pipeline.batch.decoded_batch import read_slices
from pipeline.messages import envelope
from pipeline.messages.avro import wire
from pipeline.messages.avro.decode import decode
from pipeline.messages.values import record_of
from tests.support.batches import batch_of, unpacked

NOW = 1_800_000_000_000
ORACLE = fastavro.parse_schema(json.loads(to_parsing_canonical_form(wire.SCHEMA)))
HUGE = [b"\xfe" + b"\xff" * count + b"\x01" for count in (3, 5, 8, 12)] + [b"\xff" * 9 + b"\x01"]


def good_value(chance):
    pool = [1.5, -0.0, 2**60, "ısı", "", True, None, {"a": [1, "x"]}, [[]]]
    records = [
        record_of(
            NOW - chance.randrange(10**6), {key: chance.choice(pool) for key in chance.sample("abcdeş", 3)}
        )
        for _ in range(chance.randrange(4))
    ]
    metadata = {"via": "lora"} if chance.random() < 0.3 else {}
    return wire.encode(
        {"org": "o", "device": "ğ/1", "kind": "telemetry", "records": records, "metadata": metadata}
    )


def mutated(value, chance):
    for _ in range(chance.choice([1, 1, 1, 2, 5])):
        at = chance.randrange(len(value) + 1)
        value = chance.choice(
            [
                value[:at],
                value + chance.randbytes(chance.randrange(1, 12)),
                value[:at] + chance.randbytes(1) + value[at + 1 :],
                value[:at] + chance.choice(HUGE) + value[at + 1 :],
                value[:at] + value[at + chance.randrange(1, 9) :],
                value[:at] + b"\xff" + value[at:],
            ]
        )
    return value


def as_fastavro_reads(value):
    body = io.BytesIO(value[10:])
    message = fastavro.schemaless_reader(body, ORACLE)
    assert (value[:10], body.read()) == (wire.HEADER, b"")
    return message


def as_we_read(messages, row):
    def plain(record):
        maps = {name: dict(record[name].as_py()) for name in ("numbers", "booleans", "texts", "json")}
        return {"ts": record["ts"].cast(pa.int64()).as_py(), **maps}

    read = {name: messages[name][row].as_py() for name in ("org", "device", "kind")}
    records = [plain(record) for record in messages["records"][row].values]
    return read | {"records": records, "metadata": dict(messages["metadata"][row].as_py())}


@pytest.mark.parametrize(("seed", "bad_share"), [(1, 0.002), (2, 0.1), (3, 0.5), (4, 1.0)])
def test_decoding_agrees_with_fastavro(seed, bad_share):
    chance = random.Random(seed)
    originals = [good_value(chance) for _ in range(3000)]
    values = [mutated(value, chance) if chance.random() < bad_share else value for value in originals]
    messages, refused = decode(pa.array(values, pa.binary()))
    bad = {refusal.message for refusal in refused}
    assert bad
    assert len(bad) == len(refused)
    assert all(values[row] != originals[row] for row in bad)
    for row in set(range(len(values))) - bad:
        assert repr(as_we_read(messages, row)) == repr(as_fastavro_reads(values[row]))


@pytest.mark.parametrize("seed", range(4))
def test_validation_accounts_for_every_record_of_any_bytes(seed):
    chance = random.Random(seed)

    def in_an_envelope():
        values = [good_value(chance), mutated(good_value(chance), chance)]
        return envelope.Envelope(
            values, [0, 1], [5, 6], [NOW] * 2, [NOW] * 2, {1: [0]}, 2, 3, [7, 8]
        ).encode()

    values = [
        mutated(in_an_envelope() if chance.random() < 0.3 else good_value(chance), chance)
        for _ in range(2000)
    ]
    batch = read_slices(list(unpacked(batch_of(*values, appended_ms=NOW)))).batch

    records, refused = batch.valid.records, batch.valid.refused
    sent = batch.messages["records"].value_lengths().to_pylist()
    expected = {(row, index) for row, count in enumerate(sent) for index in range(count)}
    kept = list(zip(records.message.tolist(), records.index.tolist(), strict=True))
    lost = [(row, index) for row, at, *_ in refused for index in (range(sent[row]) if at < 0 else [at])]
    assert sorted(kept + lost) == sorted(expected)
    assert kept
    assert lost
    assert batch.envelopes
    assert np.isfinite(records.numbers.value.to_numpy()).all()
    assert None not in map(msgspec.json.decode, records.others.value.to_pylist())

import struct

import numpy as np
import pyarrow as pa
import pytest
from xxhash import xxh3_64_intdigest

from pipeline.messages.avro import wire
from pipeline.messages.avro.decode import decode
from pipeline.messages.validate import validate
from pipeline.messages.values import record_of

TS = 1_700_000_000_000


def fingerprints(*readings):
    message = {
        "org": "o",
        "device": "d",
        "kind": "telemetry",
        "records": [record_of(TS, each) for each in readings],
    }
    return validate(decode(pa.array([wire.encode(message)]))[0], np.array([TS])).fingerprint.tolist()


def mix(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def test_it_is_what_its_documentation_says_and_never_changes():
    bits = {
        "sıcaklık": struct.unpack("<Q", struct.pack("<d", 21.5))[0],
        "state": xxh3_64_intdigest('çalışıyor "iyi"'.encode(), 1),
        "on": xxh3_64_intdigest(b"true", 2),
        "tags": xxh3_64_intdigest(b'{"a":[1]}', 2),
    }
    described = sum(mix(xxh3_64_intdigest(key.encode()) ^ mix(value)) for key, value in bits.items()) % 2**64
    reading = {"sıcaklık": 21.5, "state": 'çalışıyor "iyi"', "on": True, "tags": {"a": [1]}}
    assert fingerprints(reading) == [described] == [7606200692462456116]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": "x", "c": 2}, {"c": 2, "b": "x", "a": 1}),
        ({"a": 21}, {"a": 21.0}),
        ({"a": 0.0}, {"a": -0.0}),
        ({"a": 1}, {"a": 1, "b": None, "c": float("inf")}),
        ({"a": {"x": 1, "y": 2}}, {"a": {"y": 2, "x": 1}}),
    ],
)
def test_the_same_reading_has_the_same_fingerprint(one, other):
    first, second = fingerprints(one, other)
    assert first == second


def test_keys_types_and_values_all_count():
    readings = [
        *({"a": value} for value in (0, 1, "1", True, "true", "", [], "[]", 2**60, str(2**60))),
        {"b": 1},
        {"a": 1, "b": 2},
        {"a": 2, "b": 1},
        {"a": 1, "b": 1},
        {"a": 2, "b": 2},
    ]
    assert len(set(fingerprints(*readings))) == len(readings)

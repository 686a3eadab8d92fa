"""Avro's rules, case by case."""

import json
import math

import numpy as np
import pyarrow as pa
import pytest

from pipeline.errors import Refused
from pipeline.messages.avro import wire
from pipeline.messages.avro.decode import decode
from pipeline.messages.avro.writers import Writer
from pipeline.messages.validate import validate
from pipeline.messages.values import record_of
from tests.writers.schemas import (
    NOW,
    array_of,
    decoded,
    framed,
    header,
    map_of,
    message,
    record_type,
    variant,
)

LINKED = record_type("Hop", at="string", next=["null", "Hop"])


def kinds(*symbols):
    return {"type": "enum", "name": "Kind", "symbols": list(symbols)}


def read(schema, *data):
    return decoded([framed(1, schema, datum) for datum in data], {1: schema})


def doubling(levels):
    """Each type holds the one before it twice."""
    kind = record_type("T0", a="long")
    for level in range(1, levels):
        kind = record_type(f"T{level}", a=kind, b=f"T{level - 1}")
    return kind


def nested(levels):
    return array_of(nested(levels - 1)) if levels else "long"


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (variant({"device": None}), "field `device` is missing"),
        (variant(record={"ts": None}), "field `records.ts` is missing"),
        (variant({"org": "long"}), "field `org` is long, which cannot be read as string"),
        (variant({"kind": "string"}), "field `kind` is string, which cannot be read as enum Kind"),
        (variant(record={"ts": "double"}), "field `records.ts` is double"),
        (variant(record={"numbers": map_of("string")}), r"field `records.numbers.\*` is string"),
        (variant(record={"numbers": ["null", map_of("string")]}), r"field `records.numbers.\*` is string"),
        (variant({"device": ["null", "long"]}), "field `device` is union<null, long>"),
        (variant(record={"ts": {"type": "long", "logicalType": "local-timestamp-millis"}}), "not an instant"),
        (variant() | {"name": "Other"}, "the message is record Other"),
        ("string", "the message is string"),
        (variant({"x": "Undefined"}), "not a valid Avro schema"),
        (variant({"x": {"type": "fixed", "name": "F", "size": -1}}), "not a valid Avro schema"),
        (variant({"x": {"type": "fixed", "name": "F", "size": 2**40}}), "over 2,000 types"),
        (variant({"x": array_of("null")}), "take no bytes"),
        (variant({"x": array_of(record_type("Empty", a="null", b=record_type("Emptier")))}), "take no bytes"),
        (variant({"x": doubling(20)}), "over 2,000 types"),
        (variant({"x": nested(100)}), "over 24 deep"),
        (variant({"x": [record_type(f"T{n}") for n in range(128)]}), "over 127 branches"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_schema_is_refused_by_its_cause(schema, cause):
    with pytest.raises(Refused, match=cause):
        Writer([json.dumps(schema)])


@pytest.mark.parametrize(
    "text", ["", "{", "7", "null", "{}", "[" * 100_000, '{"type": "record"}', '"\ud800"']
)
def test_text_that_is_no_schema_is_refused(text):
    with pytest.raises(Refused, match="not a valid Avro schema") as refusal:
        Writer([text])
    str(refusal.value).encode()


def test_a_null_is_no_value():
    optional = {"numbers": map_of(["null", "double"]), "texts": ["null", map_of(["string", "null"])]}
    schema = variant({"metadata": ["null", map_of("string")]}, optional)
    first, second = read(
        schema,
        message(record={"numbers": {"a": None, "b": 2.0}, "texts": {"c": None, "d": "x"}}, metadata=None),
        message(record={"texts": None}, metadata={"via": "lora"}),
    )
    assert math.isnan(first["records"][0]["numbers"].pop("a"))
    assert math.isnan(first["records"][0]["numbers"].pop("c"))
    assert first == message(record={"numbers": {"b": 2.0}, "texts": {"d": "x"}})
    assert second == message(metadata={"via": "lora"})


@pytest.mark.parametrize("numbers", [map_of("long"), ["null", map_of(["null", "long", "double"])]])
def test_a_long_that_a_double_cannot_hold_is_kept_exactly_as_by_any_other_way_in(numbers):
    schema = variant({}, {"numbers": numbers})
    sent = [{"a": 1}, {"a": 2**53 + 1, "b": 2**53, "c": -(2**63)}, {"a": -(2**53) - 1}]
    data = [message(record={"numbers": each, "json": {"list": "[1]"}}) for each in sent]
    assert read(schema, *data)[1] == message(
        record={"numbers": {"b": 2**53}, "json": {"list": "[1]", "a": str(2**53 + 1), "c": str(-(2**63))}}
    )
    plain = [wire.encode(message(records=[record_of(NOW, each | {"list": [1]})])) for each in sent]
    values = pa.array([*(framed(1, schema, each) for each in data), *plain])
    messages, _ = decode(values, lambda _: Writer([json.dumps(schema)]))
    fingerprints = np.asarray(validate(messages, np.full(6, NOW)).fingerprint).tolist()
    assert fingerprints[:3] == fingerprints[3:]
    assert len(set(fingerprints)) == 3


def test_a_key_with_only_nulls_is_counted_once_as_skipped():
    kinds = {"numbers": "double", "booleans": "boolean", "texts": "string", "json": "string"}
    maps = {name: map_of(["null", kind]) for name, kind in kinds.items()}
    schema = variant({"metadata": map_of(["null", "string"])}, maps)
    data = [
        message(record={"booleans": {"a": None}, "texts": {"b": None, "c": "x"}, "json": {"d": None}}),
        message(metadata={"via": None}),
        message(record={"numbers": {"a": None, "b": None}, "texts": {"a": "x", "b": None}}),
    ]
    messages, _ = decode(
        pa.array([framed(1, schema, each) for each in data]), lambda _: Writer([json.dumps(schema)])
    )
    checked = validate(messages, np.full(3, NOW))
    assert checked.refused == []
    assert (checked.skipped.tolist(), checked.records.counts().tolist()) == ([3, 0, 1], [2, 1, 1])
    assert messages["metadata"].to_pylist() == [[], [], []]


def test_a_value_that_cannot_be_resolved_is_refused_alone():
    schema = variant(
        {"device": ["null", "bytes"], "kind": kinds("alarm", "telemetry")},
        {"numbers": map_of(["string", "double"])},
    )
    good = message(b"pump")
    assert read(
        schema,
        good,
        message(None),
        message(b"pump", kind="alarm"),
        message(b"\xff"),
        message(b"pump", records=good["records"] + message(record={"numbers": {"a": "x"}})["records"]),
        good,
    ) == [
        message(),
        "field `device` is null, which cannot be read as string",
        "field `kind` is none of telemetry, attributes",
        "a text is not valid UTF-8",
        "field `records.numbers.*` is string, which cannot be read as double",
        message(),
    ]


@pytest.mark.parametrize(("unit", "ts"), [("micros", NOW * 1000 + 999), ("nanos", NOW * 10**6 + 1)])
def test_finer_timestamps_become_milliseconds(unit, ts):
    schema = variant(record={"ts": {"type": "long", "logicalType": f"timestamp-{unit}"}})
    assert read(schema, message(record={"ts": ts})) == [message()]


def test_a_recursive_type_is_read_to_a_depth():
    schema = variant({"route": LINKED})
    shallow = framed(1, schema, message(route={"at": "a", "next": {"at": "b", "next": None}}))
    bottomless = framed(1, variant(), message()) + b"\x00\x02" * 400_000 + b"\x00\x00"
    good, bad = decoded([shallow, bottomless], {1: schema})
    assert good == message()
    assert "nests a recursive type too deep" in bad


def test_a_huge_count_with_nothing_behind_it_is_refused():
    schema = variant({"flags": map_of("null")})
    value = framed(1, variant(), message()) + b"\xfe" + b"\xff" * 8 + b"\x01"
    assert decoded([value], {1: schema}) == ["the Avro body is cut short or malformed"]


def test_absent_branches_of_a_wide_schema_cannot_fill_memory():
    schema = variant({"x": array_of(["null", record_type("Wide", **{f"a{n}": "long" for n in range(1000)})])})
    fitting, flooding = (message(x=[None] * count) for count in (20_000, 100_000))
    assert read(schema, fitting, flooding, fitting) == [
        message(),
        "the message is too large for so wide a schema",
        message(),
    ]


def test_values_that_only_begin_like_a_header_are_told_apart():
    values = [b"", b"\x00", header(0)[:4], framed(0, variant(), message()), wire.HEADER[:9], header(2)]
    empty, one, four, good, cut, unknown = decoded(values, {0: variant()})
    assert "tombstone" in empty
    assert "C3 01" in one
    assert "C3 01" in four
    assert good == message()
    assert "fingerprint" in cut
    assert unknown == "unknown id"
    assert decoded([], {}) == []

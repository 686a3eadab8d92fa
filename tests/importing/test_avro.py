"""Avro container files of every type, which are decoded a block at a time."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from pipeline.errors import Refused
from tests.importing.reading import avro
from tests.writers.schemas import array_of, map_of, message, record_type, variant

T = 1_709_287_200_000


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


@pytest.mark.parametrize(
    ("kind", "written", "stored"),
    [
        ("int", -7, -7),
        ("long", 2**62 + 1, 2**62 + 1),
        ("float", 0.5, 0.5),
        ("boolean", True, True),
        ("string", "007", "007"),
        ("bytes", b"\xff\x00", "/wA="),
        ({"type": "enum", "name": "E", "symbols": ["a", "b"]}, "b", "b"),
        ({"type": "fixed", "name": "F", "size": 6}, b"\xff\xff\xbf\x7f\x00\x01", "//+/fwAB"),
        (logical("bytes", "decimal", precision=9, scale=2), Decimal("-12.34"), -12.34),
        (logical("fixed", "decimal", name="D", size=8, precision=18, scale=3), Decimal("1.500"), 1.5),
        (logical("fixed", "uuid", name="U", size=16), UUID(int=5).bytes, str(UUID(int=5))),
        (logical("int", "date"), date(2024, 3, 1), "2024-03-01"),
        (logical("int", "time-millis"), time(10, 30), "10:30:00.000"),
        (array_of(["null", "long", "string"]), [1, None, "a"], [1, None, "a"]),
        (map_of("double"), {"b": 1.5, "a": 2.5}, {"b": 1.5, "a": 2.5}),
        (record_type("Bare", a="null", b=record_type("Empty")), {"a": None, "b": {}}, {"a": None, "b": {}}),
        (map_of("null"), {"a": None}, {"a": None}),
        (
            record_type("Hop", no="null", next=["null", "Hop"]),
            *[{"no": None, "next": {"no": None, "next": None}}] * 2,
        ),
    ],
)
def test_each_type_alone_and_beside_null(read_text, kind, written, stored):
    plain = avro(record_type("R", ts="long", v=kind), [{"ts": T, "v": written}])
    assert read_text(plain).values == [{"v": stored}]
    rows = [{"ts": T, "v": None}, {"ts": T + 1, "v": written}]
    result = read_text(avro(record_type("R", ts="long", v=["null", kind]), rows))
    assert (result.rows, result.facts.skipped_values) == ([("d", T + 1, {"v": stored})], 1)


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_records_keep_their_numbers_across_blocks_and_chunks(read_text, small_chunks, codec):
    schema = record_type("R", ts=["null", logical("long", "timestamp-micros")], v="long")
    rows = [{"ts": None if n == 2000 else (T + n) * 1000, "v": n} for n in range(3000)]
    result = read_text(avro(schema, rows, codec))
    assert result.rows == [("d", T + n, {"v": n}) for n in range(3000) if n != 2000]
    assert result.refused == {2001: "the row has no time"}


def test_unions_in_the_columns_that_have_a_role(read_text):
    schema = record_type(
        "R",
        ts=["long", "string"],
        device=["long", "string"],
        key="string",
        value=["null", "double", "string"],
    )
    rows = [
        {"ts": T, "device": 7, "key": "a", "value": 1.5},
        {"ts": "2024-03-01T10:00:01Z", "device": "x", "key": "a", "value": "2.5"},
        {"ts": T, "device": "x", "key": "a", "value": None},
    ]
    assert read_text(avro(schema, rows), device=None).rows == [
        ("7", T, {"a": 1.5}),
        ("x", T + 1000, {"a": 2.5}),
    ]


MIXED = ["null", "double", "string"]


@pytest.mark.parametrize("kind", [map_of(MIXED), record_type("V", a=MIXED, ts=MIXED)])
def test_values_set_apart(read_text, kind):
    values = [{"a": 1.5, "ts": "x"}, None, {"a": "on", "ts": 2.5}]
    rows = [{"ts": datetime.fromtimestamp(T / 1000, UTC), "values": each} for each in values]
    schema = record_type("R", ts=logical("long", "timestamp-millis"), values=["null", kind])
    assert read_text(avro(schema, rows)).values == [values[0], values[2]]


def test_values_of_several_types(read_text):
    schema = record_type("R", ts="long", values=["double", map_of("long"), record_type("V", b="string")])
    rows = [{"ts": T, "values": each} for each in ({"b": "x"}, 1.5, {"a": 2})]
    assert read_text(avro(schema, rows)).values == [{"b": "x"}, {"values": 1.5}, {"a": 2}]


def test_a_wide_schema(read_text):
    values = {f"k{n}": n for n in range(1000)}
    schema = record_type("R", ts="long", **{key: ["null", "double"] for key in values})
    assert read_text(avro(schema, [{"ts": T} | values])).values == [values]


def test_a_message_that_does_not_resolve_costs_no_neighbour(read_text):
    messages = [message(device, {"ts": T}) for device in ("a", None, "b")]
    result = read_text(avro(variant({"device": ["null", "string"]}), messages), device=None)
    assert [device for device, _, _ in result.rows] == ["a", "b"]
    assert result.refused == {2: "field `device` is null, which cannot be read as string"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file[:-20],
        lambda file: file.replace(b"\x08text", b"\x7etext"),
        lambda file: file.replace(b"\x08text", b"\x08te\xfft"),
    ],
)
def test_a_damaged_block_is_refused(read_text, damage):
    with pytest.raises(Refused, match="Avro file cannot be read"):
        read_text(damage(avro(record_type("R", ts="long", v="string"), [{"ts": T, "v": "text"}] * 3)))


@pytest.mark.parametrize(("schema", "row"), [("long", T), (record_type("R"), {})])
def test_a_file_without_fields_is_refused(read_text, schema, row):
    with pytest.raises(Refused, match="records"):
        read_text(avro(schema, [row]))


@pytest.mark.parametrize("codec", ["deflate", "snappy", "bzip2", "xz", "zstandard", "lz4"])
@pytest.mark.parametrize("size", [b"\x10", b"\xfe" * 7 + b"\x7f"], ids=["8 bytes", "petabytes"])
def test_a_block_that_cannot_be_unpacked_is_refused(read_text, codec, size):
    header = avro(record_type("R", ts="long"), [], codec)
    with pytest.raises(Refused, match=r"the Avro file cannot be read: \S"):
        read_text(header + b"\x02" + size + b"\x08\0\0\0\xff\xff\xff\xff" + header[-16:])


def test_options_overrule_the_types_of_values_set_apart(read_text):
    schema = record_type("R", ts="long", values=map_of(["null", "long", "string", array_of("long")]))
    values = [{"a": "21.5", "b": 7, "c": "8"}, {"a": 3, "b": None}, {"a": [1], "b": "x"}]
    rows = [{"ts": T + n, "values": each} for n, each in enumerate(values)]
    result = read_text(avro(schema, rows), number=["a"], text=["b"])
    assert result.values == [{"a": 21.5, "b": "7", "c": "8"}, {"a": 3}, {"a": [1], "b": "x"}]

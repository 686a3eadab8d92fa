"""JSON, Parquet and Avro, whose values keep the types that they have."""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.errors import Refused
from pipeline.messages.avro import wire
from pipeline.messages.values import record_of
from tests.importing.reading import avro

T = 1_709_287_200_000
EXPORTED = [
    ("hall/3", T, {"code": "007", "on": True, "n": 0.1 + 0.2, "big": 2**53 + 1, "cfg": {"a": [1, None]}}),
    ("hall/3", T + 1, {"code": 7.0, "on": "true", "ts": 5.0, "device": "x", "values": [], " a.B ": "NaN"}),
    (" 007", T, {"sıcaklık": -1e300, "quote": 'a"\\\n\u2028😀', "empty": "", "huge": -(10**30), "key": "k"}),
]


def parquet(columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def exported_lines():
    return "".join(json.dumps({"device": d, "ts": ts, "values": values}) + "\n" for d, ts, values in EXPORTED)


def exported_parquet():
    devices, times, values = zip(*EXPORTED, strict=True)
    numbers = [{k: v for k, v in each.items() if type(v) is float} for each in values]
    others = [{k: json.dumps(v) for k, v in each.items() if type(v) is not float} for each in values]
    return parquet(
        {
            "device": devices,
            "ts": pa.array(times, pa.timestamp("ms", "UTC")),
            "numbers": pa.array(numbers, pa.map_(pa.string(), pa.float64())),
            "others": pa.array(others, pa.map_(pa.string(), pa.string())),
        }
    )


def message(device, ts, values, **fields):
    return {"org": "old", "device": device, "kind": "telemetry", "records": [record_of(ts, values)]} | fields


def exported_messages():
    return avro(wire.SCHEMA, [message(*row) for row in EXPORTED])


@pytest.mark.parametrize("export", [exported_lines, exported_parquet, exported_messages])
def test_an_export_comes_back_exactly(read_text, export):
    result = read_text(export(), device=None)
    assert json.dumps(result.rows, sort_keys=True) == json.dumps(EXPORTED, sort_keys=True)
    assert ("code", "007") in result.messages[0]["records"][0]["texts"]
    assert {each["org"] for each in result.messages} == {"default"}


def test_a_json_value_keeps_its_text_and_so_its_fingerprint(read_text):
    result = read_text(f'{{"ts": {T}, "values": {{"j": {{"b": 1.50, "a":2}}}}}}\n' * 2)
    assert result.messages[0]["records"][0]["json"] == [("j", '{"b": 1.50, "a":2}')]


FLAT = [
    {"Time": "2024-03-01T10:00:00Z", "t": 1.5},
    {"t": None, "Time": "2024-03-01T10:00:01Z", "j": {"a": 1}},
]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, FLAT)),
        "\n".join(json.dumps(row, indent=2) for row in FLAT),
        json.dumps(FLAT),
        json.dumps(FLAT, indent=2),
        json.dumps([FLAT]),
        json.dumps({"resolution": "raw", "rows": FLAT, "next": None}),
        json.dumps(FLAT).replace("null", "NaN"),
    ],
)
def test_json_however_it_is_laid_out(read_text, text):
    result = read_text(text)
    assert result.rows == [("d", T, {"t": 1.5}), ("d", T + 1000, {"j": {"a": 1}})]
    assert result.facts.skipped_values == 1


def test_thingsboard_answers(read_text):
    by_key = {"temp": [{"ts": T, "value": "21.5"}], "mode": [{"ts": T, "value": "eco"}]}
    assert read_text(json.dumps(by_key)).values == [{"temp": 21.5}, {"mode": "eco"}]
    by_device = {name: [{"ts": T, "values": {"v": 1}}] for name in "ab"}
    assert read_text(json.dumps(by_device), device=None).rows == [("a", T, {"v": 1}), ("b", T, {"v": 1})]


def test_numbers_in_quotes_stay_text_unless_asked(read_text):
    text = json.dumps([{"ts": T, "v": "21.5", "w": -999}])
    assert "--number" in read_text(text).notes
    assert read_text(text).values == [{"v": "21.5", "w": -999}]
    assert read_text(text, number=["v"], text=["w"]).values == [{"v": 21.5, "w": "-999"}]
    assert read_text(text, missing=["-999"]).values == [{"v": "21.5"}]


def test_bad_json_lines_cost_no_neighbour(read_text, small_chunks):
    good = json.dumps({"ts": T, "v": 1})
    bad = [
        good[:-4],
        "[1]",
        '{"v": 1}',
        json.dumps({"ts": T, "values": {"": 1}}),
        json.dumps({"ts": T, "v": "x" * 70_000}),
        f'{{"ts": {T}, "v": {"[" * 40}{"]" * 40}}}',
        f'{{"ts": {T}, "v": {"[" * 100_000}}}',
        f'{{"ts": {T}, "v": "\\ud800"}}',
        json.dumps({"ts": T} | {f"k{n}": "x" * 60_000 for n in range(20)}),
    ]
    result = read_text("\n".join([good[3:], *[good] * 499, "", *bad, good]))
    assert list(result.refused) == [1, *range(502, 511)]
    assert result.refused[505] == "key '' is empty"
    assert result.refused[510] == "the row is over 1 MiB"
    assert len(result.rows) == 500


def test_a_broken_array_is_refused_whole(read_text):
    with pytest.raises(Refused, match="not valid JSON"):
        read_text(json.dumps(FLAT * 2000)[:-20])


def test_parquet_of_any_table(read_text):
    columns = {
        "at": pa.array([(T + 3_600_000) * 10**6, None], pa.timestamp("ns")),
        "Device ID": pa.array([7, 7]),
        "id": pa.array([2**63 + 1, 1], pa.uint64()),
        "price": [Decimal("1.25"), None],
        "mode": pa.array(["007", "007"]).dictionary_encode(),
        "gps": [{"lat": 1.5}, None],
        "v": [float("nan"), 1.0],
        "w": [-999, 1],
    }
    result = read_text(parquet(columns), device=None, timezone="Europe/Berlin", missing=["-999"])
    assert result.rows == [("7", T, {"id": 2**63 + 1, "price": 1.25, "mode": "007", "gps": {"lat": 1.5}})]
    assert result.refused == {2: "the row has no time"}


def test_parquet_with_bytes_names_the_column(read_text):
    with pytest.raises(Refused, match=r"'blob'.*--ignore"):
        read_text(parquet({"ts": [T], "blob": [b"\xff"]}))


def test_avro_of_any_record(read_text):
    fields = [
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "v", "type": ["null", "double", "string"]},
    ]
    records = [{"at": datetime.fromtimestamp(T / 1000, UTC), "v": v} for v in (1.5, "007", None)]
    result = read_text(avro({"type": "record", "name": "R", "fields": fields}, records))
    assert result.rows == [("d", T, {"v": 1.5}), ("d", T, {"v": "007"})]


def test_avro_messages_keep_their_kind_and_metadata(read_text):
    messages = [
        message("a", T, {"v": 1}),
        message("a", T, {"fw": "2"}, kind="attributes", metadata={"m": "1"}),
    ]
    result = read_text(avro(wire.SCHEMA, messages), device=None)
    assert [(m["kind"], m["metadata"]) for m in result.messages] == [
        ("telemetry", []),
        ("attributes", [("m", "1")]),
    ]


def test_avro_with_a_damaged_header_is_refused(read_text):
    with pytest.raises(Refused, match="Avro file cannot be read"):
        read_text(exported_messages().replace(b"avro.schema", b"avro.schemX"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(FLAT)[:-1] + ",]", "a comma follows the last one"),
        ("// readings\n" + json.dumps(FLAT, indent=2), "it starts with '// readings'"),
    ],
)
def test_what_json_forbids_is_named(read_text, text, cause):
    with pytest.raises(Refused, match=cause):
        read_text(text)


@pytest.mark.parametrize("line", ["{},\n", "\ufeff{}\n"])
def test_json_lines_with_commas_or_marks_between(read_text, line):
    result = read_text("".join(line.format(json.dumps({"ts": T + n, "v": n})) for n in range(3)))
    assert (result.values, result.refused) == ([{"v": n} for n in range(3)], {})


def test_mongodb_dates(read_text):
    assert read_text(json.dumps([{"at": {"$date": "2024-03-01T10:00:00Z"}, "v": 1}])).times == [T]


@pytest.mark.parametrize("wrapping", ["{}", "[{}]", '{{"rows": [{}]}}'])
@pytest.mark.parametrize(
    "members",
    [
        '"a": 1, "a": 2',
        '"a": 1, "\\u0061": "1"',
        '"a": NaN, "a": 1, "values": {"b": 1, "b": 2}',
        '"values": {"a": "x:y", "a": 2}',
        '"a": 1, "a": 2, "b\\u003ac": 3',
    ],
)
def test_a_name_with_two_values_refuses_its_row(read_text, wrapping, members):
    rows = ['"t:1": {"x": 1, "x": "10:30"}', members, '"a": 5, "a": 5']
    text = ",\n".join(f'{{"ts": {T + n}, {row}}}' for n, row in enumerate(rows))
    result = read_text(wrapping.format(text))
    assert result.refused == {2: "the object gives 'a' more than one value"}
    assert (result.times, result.facts.rows) == ([T, T + 2], 3)


def test_a_list_that_comes_twice_is_not_half_read(read_text):
    with pytest.raises(Refused, match="gives 'rows' more than one value"):
        read_text(f'{{"rows": [{{"ts": {T}, "a": 1}}], "rows": [{{"ts": {T}, "a": 2}}]}}')

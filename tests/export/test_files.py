"""What each format holds, through the API and the command."""

import csv
import io
import json
import random
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.clock import now_ms
from pipeline.messages.avro import wire
from pipeline.messages.values import record_of

MINUTE, DAY = 60_000, 86_400_000
START = (now_ms() // DAY - 3) * DAY
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1"]
VALUES = [
    *(0.1, -1.5, 21, 1e20, 2.0**53 + 2, 5e-324, 1.7e300, 2**63 + 1, -(2**60), True, False),
    *(
        "007",
        "",
        "true",
        "null",
        "NaN",
        'a "b",\n\\c\0',
        "ısı 🌡",
        '{"a": 1}',
        {"a": [1, "x", None]},
        [],
        *FORMULAS,
    ),
]
KEYS = ["flow (l,min)", "a.b", "sıcaklık", 'q"', "ts", "device", "values", "=key", "Flow", "flow"]
DEVICES = ["hall/3", "-7", "007", 'a,"b\\', *(f"pump-{number}" for number in range(80))]


@pytest.fixture(scope="module", autouse=True)
def sent(stack, api):
    """The fleet's records, in the order in which an export has them. Many are corrections."""
    chance = random.Random(1)
    records = [
        {
            "device": chance.choice(DEVICES[: chance.choice([4, None])]),
            "ts": START + chance.randrange(3) * DAY + chance.randrange(12) * 20_001,
            "values": {key: chance.choice(VALUES) for key in chance.sample(KEYS, chance.randrange(5))}
            | {"n": number},
        }
        for number in range(1500)
    ]
    for org in ("fleet", "sheet"):
        api.post("/orgs", json={"id": org}).raise_for_status()
    with stack.producer("fleet") as producer:
        for record in records:
            producer.send(record["device"], record["values"], record["ts"])
    with stack.producer("sheet") as producer:
        producer.send("=cmd", {"@key": -1.5, "big": -(2**60), "on": True, "at": {"x": [1]}}, START)
        for number, text in enumerate([*FORMULAS, 'a "b",\nc'], 1):
            producer.send("=cmd", {"text": text}, START + number)
        pretty = record_of(START, {}) | {"json": {"at": '{\r\n  "x": 1\n}'}}
        message = {"org": "default", "device": "pretty", "kind": "telemetry", "records": [pretty]}
        producer.send_batch(pa.RecordBatch.from_pylist([message | {"metadata": {}}], wire.ARROW_SCHEMA))
    stack.drain()
    return sorted(records, key=lambda record: (record["device"].encode(), record["ts"]))


def get(api, path, kind, **parameters):
    answer = api.get(f"/orgs/{path}/history", params={"format": kind, "resolution": "raw"} | parameters)
    assert answer.status_code == 200, answer.text
    return answer.content


def lines(content):
    return [json.loads(line) for line in content.splitlines()]


def cells(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


def typed(records):
    """Equal only if types are: 21 and 21.0 are one number, unlike 1 and true, or 1e20 and 10**20."""

    def exact(value):
        return repr(float(value) if type(value) is int and abs(value) <= 2**53 else value)

    return [
        each | {"values": {key: exact(value) for key, value in each["values"].items()}} for each in records
    ]


def milliseconds(time):
    return round(time.timestamp() * 1000)


def test_json_lines_hold_every_record_exactly_and_in_order(api, sent):
    assert typed(lines(get(api, "fleet", "jsonl"))) == typed(sent)


def test_json_sent_on_several_lines_takes_one(api):
    assert lines(get(api, "default", "jsonl")) == [
        {"device": "pretty", "ts": START, "values": {"at": {"x": 1}}}
    ]


def test_parquet_holds_every_record_exactly_and_in_order(api, sent):
    table = pq.read_table(io.BytesIO(get(api, "fleet", "parquet")))
    assert [(field.name, field.type) for field in table.schema] == [
        ("device", pa.string()),
        ("ts", pa.timestamp("ms", "UTC")),
        ("numbers", pa.map_(pa.string(), pa.float64())),
        ("others", pa.map_(pa.string(), pa.string())),
    ]
    records = [
        {
            "device": row["device"],
            "ts": milliseconds(row["ts"]),
            "values": dict(row["numbers"]) | {key: json.loads(text) for key, text in row["others"]},
        }
        for row in table.to_pylist()
    ]
    assert typed(records) == typed(sent)


def test_csv_puts_each_value_under_its_key(api, sent):
    def matches(cell, value):
        if isinstance(value, str):
            return cell == ("'" + value if value.startswith(tuple("=+-@\t\r")) else value)
        return json.loads(cell) == value

    (_, _, *names), *rows = cells(get(api, "fleet", "csv"))
    keys = sorted([*KEYS, "n"])
    assert all(matches(name, key) for name, key in zip(names, keys, strict=True))
    for (device, ts, *found), record in zip(rows, sent, strict=True):
        assert matches(device, record["device"])
        assert milliseconds(datetime.fromisoformat(ts)) == record["ts"]
        for key, cell in zip(keys, found, strict=True):
            assert matches(cell, record["values"].get(key, ""))


def test_in_a_spreadsheet_text_stays_text_and_numbers_stay_numbers(api):
    header, first, *rest = cells(get(api, "sheet", "csv"))
    time = datetime.fromtimestamp(START / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    assert header == ["device", "ts", "'@key", "at", "big", "on", "text"]
    assert first == ["'=cmd", time, "-1.5", '{"x":[1]}', str(-(2**60)), "true", ""]
    assert [row[-1] for row in rest] == [*("'" + text for text in FORMULAS), 'a "b",\nc']
    assert cells(get(api, "sheet", "csv", resolution="day")) == [
        ["device", "ts", "key", "sum", "count", "min", "max", "last", "avg"],
        ["'=cmd", time, "'@key", "-1.5", "1", "-1.5", "-1.5", "-1.5", "-1.5"],
    ]


@pytest.mark.parametrize(("level", "span"), [("minute", MINUTE), ("hour", 60 * MINUTE), ("day", DAY)])
def test_rollups_are_the_same_in_every_format(api, sent, level, span):
    buckets = {}
    for record in sent:
        buckets.setdefault((record["device"], record["ts"] // span * span), {})[record["ts"]] = record[
            "values"
        ]["n"]
    expected = []
    for (device, ts), by_time in buckets.items():
        numbers, last = list(by_time.values()), by_time[max(by_time)]
        figures = {"sum": sum(numbers), "count": len(numbers), "min": min(numbers), "max": max(numbers)}
        figures |= {"last": last, "avg": sum(numbers) / len(numbers)}
        expected.append({"device": device, "ts": ts, "key": "n"} | figures)

    def fetched(kind):
        return get(api, "fleet", kind, resolution=level, key="n")

    assert lines(fetched("jsonl")) == expected
    table = pq.read_table(io.BytesIO(fetched("parquet")))
    assert [row | {"ts": milliseconds(row["ts"])} for row in table.to_pylist()] == expected
    assert [list(map(float, row[3:])) for row in cells(fetched("csv"))[1:]] == [
        list(row.values())[3:] for row in expected
    ]


def test_a_device_a_range_and_keys_narrow_it(api, sent):
    keys, start, end = ["sıcaklık", 'q"'], START + 20_001, START + DAY + 40_002
    expected = [
        record | {"values": values}
        for record in sent
        if record["device"] == "hall/3" and start <= record["ts"] < end
        if (values := {key: value for key, value in record["values"].items() if key in keys})
    ]
    narrowed = {"key": keys, "from": start, "to": end}
    assert typed(lines(get(api, "fleet/devices/hall%2F3", "jsonl", **narrowed))) == typed(expected)
    header, *rows = cells(get(api, "fleet/devices/hall%2F3", "csv", **narrowed))
    assert (header, len(rows)) == (["device", "ts", *keys], len(expected))


def test_the_command_exports_all_of_one_devices_history(stack, sent):
    done = stack.run("export", "--org", "fleet", "--device", "hall/3", "--format", "jsonl")
    assert typed(lines(done.stdout.encode())) == typed([each for each in sent if each["device"] == "hall/3"])


def test_no_rows_make_a_valid_empty_file(api):
    assert get(api, "fleet", "jsonl", to=START) == b""
    assert get(api, "fleet", "csv", to=START) == b"device,ts\n"
    assert pq.read_table(io.BytesIO(get(api, "fleet", "parquet", to=START))).num_rows == 0


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_an_export_imported_elsewhere_gives_the_same_rows_and_rollups(stack, api, sent, tmp_path, kind):
    def held(org):
        rows = stack.rows(
            "SELECT device, ts, numbers, others, fingerprint FROM messages WHERE org = {org:String} "
            "ORDER BY device, ts, fingerprint",
            org=org,
        )
        return rows, typed(lines(get(api, org, "jsonl")))

    api.post("/orgs", json={"id": kind}).raise_for_status()
    path = tmp_path / f"fleet.{kind}"
    for command in (("export", path, "--org", "fleet"), ("import", path, "--org", kind)):
        done = stack.run(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    assert held(kind) == held("fleet")
    assert [len(rows) for rows in held(kind)] == [len(sent)] * 2
    for level in ("minute", "hour", "day"):
        copied, original = (lines(get(api, org, "jsonl", resolution=level)) for org in (kind, "fleet"))
        assert original
        # Sums may be added up in another order.
        assert copied == [
            row | {name: pytest.approx(row[name], rel=1e-12) for name in ("sum", "avg")} for row in original
        ]

import json
import time

import confluent_kafka
import pytest

from pipeline.broker.config import producer_config
from pipeline.broker.reader import Reader
from pipeline.broker.topics import DEAD_LETTERS
from pipeline.clock import DAY_MS, now_ms
from pipeline.control.events import ChangePlan, CreateOrg, DeleteDevice, Org, SaveFlow
from pipeline.messages.avro import wire
from pipeline.messages.values import record_of
from tests.support.deployment import eventually

FAILS_ON_TEXT = "steps:\n  - set: {twice: CAST(v AS DOUBLE) * 2}\n  - save_telemetry\n"


def message(device, *readings, org="default", kind="telemetry"):
    records = [record_of(ts, values) for ts, values in readings]
    return wire.encode({"org": org, "device": device, "kind": kind, "records": records})


def publish(stack, values):
    """All to one partition, as a client with its own partitioner might."""
    config = producer_config(stack.settings, 30) | {"linger.ms": 200, "message.max.bytes": 16 << 20}
    producer = confluent_kafka.Producer(config)
    offsets = []
    for value in values:
        producer.produce(
            stack.topic(), value, partition=0, on_delivery=lambda _, sent: offsets.append(sent.offset())
        )
    assert producer.flush(60) == 0
    stack.drain()
    return offsets


def stored(stack, org, device):
    sql = "SELECT value FROM readings WHERE org = {org:String} AND device = {device:String} ORDER BY ts"
    return [row["value"] for row in stack.rows(sql, org=org, device=device)]


def letters(stack, *arguments):
    result = stack.run("dead-letters", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_every_reason_makes_a_letter_and_costs_no_neighbour(stack):
    stack.control.submit(CreateOrg(Org("brief", retention_days=7)))
    stack.control.submit(SaveFlow("brief", "root", FAILS_ON_TEXT))
    now = now_ms()
    good = message("d", (now, {"v": 1}))
    bad = [
        (None, "undecodable", "tombstone"),
        (b"", "undecodable", "empty"),
        (b'{"v": 1}', "undecodable", "JSON"),
        (b"\x00\x00\x00\x00\x07" + good[10:], "undecodable", "TIDEMARK_SCHEMA_REGISTRY"),
        (b"\xc3\x01" + bytes(8) + good[10:], "undecodable", "fingerprint"),
        (good[:-5], "undecodable", "cut short"),
        (good + b"\x00", "undecodable", "follow"),
        (good.replace(b"default", b"def\xffult"), "undecodable", "UTF-8"),
        (wire.HEADER + b"\xfe\xff\xff\xff\xff\xff\x01", "undecodable", "cut short"),
        (b"tidemark\x00\x01junk", "undecodable", "C3 01"),
        (message("d", (now, {"v": 1}), org="nobody"), "unknown_org", "does not exist"),
        (message("a\tb", (now, {"v": 1})), "invalid", "control character"),
        (message("d", (now, {f"k{n}": "x" * 60_000 for n in range(18)})), "too_large", "1,048,576"),
        (wire.HEADER + bytes(8 << 20), "too_large", "1,048,576"),
        (message("d", (now + DAY_MS, {"v": 1})), "future_timestamp", "15 minutes"),
        (message("d", (now // 1000, {"v": 1})), "timestamp_too_small", "seconds"),
        (message("d", (now - 8 * DAY_MS, {"v": 1}), org="brief"), "too_old", "plan"),
        (message("d", (now, {"v": "broken"}), org="brief"), "flow_error", "record 0"),
    ]
    neighbours = [message("neighbour", (now + number, {"v": number})) for number in range(len(bad))]
    offsets = publish(
        stack,
        [
            value
            for (bytes_, *_), neighbour in zip(bad, neighbours, strict=True)
            for value in (bytes_, neighbour)
        ],
    )

    assert stored(stack, "default", "neighbour") == list(range(len(bad)))
    index = {row["offset"]: row for row in stack.rows("SELECT * FROM dead_letters WHERE partition = 0")}
    reader = Reader(stack.settings, DEAD_LETTERS)
    for offset, (value, reason, cause) in zip(offsets[::2], bad, strict=True):
        assert (index[offset]["reason"], cause in index[offset]["detail"]) == (reason, True), index[offset]
        (letter,) = reader.read(index[offset]["letter_offset"], index[offset]["letter_offset"] + 1)
        headers = dict(letter.headers())
        assert (headers["reason"].decode(), int(headers["offset"])) == (reason, offset)
        assert int(headers["bytes"]) == len(value or b"")
        assert (letter.value() or b"") == (value or b"")[: (2 << 20) - (128 << 10)]
    reader.close()
    eventually(lambda: stack.worker.metric("tidemark_dead_letters_total", reason="undecodable") == 10)
    assert {row["reason"]: row["letters"] for row in letters(stack)}["too_large"] == 2


def test_a_replay_takes_only_the_refused_records_and_counts_no_message(stack):
    stack.control.submit(CreateOrg(Org("mended", retention_days=7)))
    now = now_ms()
    readings = [(now, {"v": 1}), (now - 10 * DAY_MS, {"v": 2}), (5, {"v": 3}), (now - 20 * DAY_MS, {"v": 4})]
    publish(stack, [message("d", *readings, org="mended")])
    (letter,) = letters(stack, "list", "--org", "mended")
    assert (letter["reason"], letter["records"]) == ("too_old", [1, 2, 3])
    shown = letters(stack, "show", str(letter["id"]))
    assert [record["numbers"]["v"] for record in shown["message"]["records"]] == [1, 2, 3, 4]

    stack.control.submit(ChangePlan("mended", retention_days=30))
    stack.control.submit(SaveFlow("mended", "root", "steps:\n  - set: {v: v * 10}\n  - save_telemetry\n"))
    duplicates = stack.worker.metric("tidemark_duplicates_total")
    assert letters(stack, "replay", "--org", "mended") == {
        "sent": 1,
        "mended": 0,
        "refused": 1,
        "waiting": 0,
        "expired": 0,
    }

    assert stored(stack, "mended", "d") == [40, 20, 1]
    assert stack.worker.metric("tidemark_duplicates_total") == duplicates
    assert stack.rows("SELECT messages, data_points FROM usage WHERE org = 'mended'") == [
        {"messages": 1, "data_points": 3}
    ]
    (letter,) = letters(stack, "list", "--org", "mended")
    assert (letter["reason"], letter["records"]) == ("timestamp_too_small", [2])


def test_letters_replay_once_their_organisation_exists_but_revive_and_undo_nothing(stack):
    now = now_ms()
    early = [message(f"d{number}", (now, {"v": number}), org="late") for number in range(5)]
    publish(stack, [*early, message("d1", (now, {"firmware": "old"}), org="late", kind="attributes")])
    stack.control.submit(CreateOrg(Org("late")))
    stack.control.submit(DeleteDevice("late", "d4"))
    time.sleep(0.002)
    publish(stack, [message("d1", (now, {"firmware": "new"}), org="late", kind="attributes")])

    assert letters(stack, "replay", "--org", "late", "--limit", "2")["mended"] == 2
    assert letters(stack, "replay", "--org", "late", "--reason", "unknown_org")["mended"] == 3
    assert [stored(stack, "late", f"d{number}") for number in range(5)] == [[0], [1], [2], [3], []]
    assert stack.rows("SELECT json FROM attributes WHERE org = 'late'") == [{"json": '"new"'}]
    assert letters(stack, "list", "--org", "late") == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["show", "999999"], "no dead letter 999999"), (["list", "--reason", "x"], "too_old")],
)
def test_a_wrong_request_names_its_cause(stack, arguments, cause):
    result = stack.run("dead-letters", *arguments)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr

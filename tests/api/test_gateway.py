"""Readings in over HTTP, and back out."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.broker.topics import MESSAGES
from pipeline.clock import DAY_MS, now_ms
from tests.support.api import client_of, device_path, new_org, ok

T0 = now_ms() - 3_600_000
WAIT = {"wait": "true"}
AWKWARD = [
    "flow (l,min)",
    "a+b c",
    'it\'s "q" \\N\\',
    "hall/3",
    "a%2Fb",
    "a/latest",
    "sıcaklık İ",
    "..",
    "?#&={x:String}",
]


def in_kafka(stack):
    return sum(stack.topics.end_offsets(MESSAGES, range(stack.settings.partitions)).values())


def history(api, path, **query):
    return ok(api.get(f"{path}/history", params=query))["rows"]


def test_the_three_shapes_are_stored(api):
    path, before = device_path("default", "shapes"), now_ms()
    assert ok(api.post(f"{path}/telemetry", json={"a": 1}), 202) == {"records": 1}
    ok(api.post(f"{path}/telemetry", json={"ts": T0, "values": {"a": 2}}), 202)
    array = [
        {"ts": str(T0 + 1), "values": {"a": 3}},
        {"ts": T0 + 2.0, "values": {"a": 4}},
        {"a": 5},
        {"a": 5},
    ]
    ok(api.post(f"{path}/telemetry", json=array, params=WAIT), 200)
    rows = history(api, path)
    assert [row["values"]["a"] for row in rows] == [2, 3, 4, 1, 5, 5]
    assert [row["ts"] for row in rows[:3]] == [T0, T0 + 1, T0 + 2]
    assert before <= rows[3]["ts"] < rows[4]["ts"] < rows[5]["ts"] <= now_ms()


def test_types_stay_as_sent_and_a_wait_tells_what_became_of_them(api):
    path = device_path("default", "types")
    values = {
        "n": 0.1,
        "huge": 1.2345678901234567e19,
        "t": "007",
        "e": "",
        "b": True,
        "id": 2**63 + 1,
        "j": {"a": [None]},
    }
    body = json.dumps({"ts": T0, "values": values | {"none": None, "nan": math.nan, "inf": math.inf}})
    fate = {
        "records": 1,
        "stored_records": 1,
        "stored_points": 7,
        "duplicates": 0,
        "skipped": 3,
        "refused": 0,
    }
    assert ok(api.post(f"{path}/telemetry", content=body, params=WAIT)) == fate
    again = ok(api.post(f"{path}/telemetry", content=body, params=WAIT))
    assert (again["stored_points"], again["duplicates"]) == (0, 1)

    latest = ok(api.get(f"{path}/latest"))
    assert latest == {key: {"ts": T0, "value": value} for key, value in values.items()}
    assert history(api, path) == [{"ts": T0, "values": values}]
    assert latest["b"]["value"] is True


@pytest.mark.parametrize("empty", [{}, []])
def test_an_empty_message_only_shows_that_the_device_is_there(api, empty):
    path = device_path("default", f"empty {empty}")
    ok(api.get(f"{path}/latest"), 404)
    assert ok(api.post(f"{path}/telemetry", json=empty, params=WAIT))["stored_points"] == 0
    assert (ok(api.get(path))["online"], ok(api.get(f"{path}/latest"))) == (True, {})


def test_any_text_serves_as_a_device_id_and_as_a_key(api):
    org = new_org(api)
    for name in AWKWARD:
        reading = {"ts": T0, "values": {name: 1, f"{name} ": name, "other": 0}}
        ok(api.post(f"{device_path(org, name)}/attributes", json={name: name, "other": 0}))
        ok(api.post(f"{device_path(org, name)}/telemetry", json=reading, params=WAIT))
    for name in AWKWARD:
        path, key = device_path(org, name), {"key": name}
        assert ok(api.get(path))["id"] == name
        assert ok(api.get(f"{path}/latest", params=key)) == {name: {"ts": T0, "value": 1}}
        assert [each["value"] for each in ok(api.get(f"{path}/attributes", params=key)).values()] == [name]
        assert history(api, path, key=[name, f"{name} "]) == [
            {"ts": T0, "values": {name: 1, f"{name} ": name}}
        ]
        assert [list(row["values"]) for row in history(api, path, resolution="minute", **key)] == [[name]]
    fleet = ok(api.get(f"/orgs/{org}/latest", params={"device": [*AWKWARD, "absent"], "key": "other"}))
    assert fleet["devices"] == {name: {"other": {"ts": T0, "value": 0}} for name in AWKWARD} | {"absent": {}}


GOOD = {"ts": T0, "values": {"a": 1}}
REFUSED = {
    "not JSON": ('{"a": ', 400, "undecodable", "not JSON"),
    "not UTF-8": (b'{"a": "\xff"}', 400, "undecodable", "not JSON"),
    "half a character": ('{"a": "\\ud800"}', 400, "undecodable", "not JSON"),
    "no object": ([GOOD, 5], 400, "invalid", "record 1"),
    "seconds": ([GOOD, GOOD | {"ts": T0 // 1000}], 400, "timestamp_too_small", "record 1: the timestamp"),
    "negative": (GOOD | {"ts": -1}, 400, "timestamp_too_small", "seconds"),
    "future": (GOOD | {"ts": 10**30}, 400, "future_timestamp", "15 minutes"),
    "past the plan": ([GOOD, GOOD | {"ts": T0 - 11 * DAY_MS}], 400, "too_old", "record 1"),
    "no time": (GOOD | {"ts": True}, 400, "invalid", "`ts`"),
    "stray key": (GOOD | {"b": 2}, 400, "invalid", "'b'"),
    "values": (GOOD | {"values": [1]}, 400, "invalid", "`values`"),
    "control character": ([GOOD, {"a\n": 1}], 400, "invalid", "record 1: key 'a\\n'"),
    "long key": ({"k" * 256: 1}, 413, "too_large", "'kkk"),
    "long value": ({"note": "x" * 65_537}, 413, "too_large", "'note'"),
    "deep value": ('{"j": ' + "[" * 33 + "]" * 33 + "}", 413, "too_large", "'j'"),
    "many keys": (dict.fromkeys(map(str, range(2001)), 1), 413, "too_large", "2,000 keys"),
    "many records": ([{}] * 10_001, 413, "too_large", "10,000 records"),
    "large as Avro": ([dict.fromkeys("abcdefghijk", 1)] * 10_000, 413, "too_large", "as Avro"),
    "large body": (" " * (1 << 20) + "{}", 413, "too_large", "1 MiB"),
}


def test_what_a_worker_would_refuse_is_named_and_harms_no_other_request(api, stack):
    path, before = device_path(new_org(api, retention_days=10), "d"), in_kafka(stack)

    def post(body):
        return api.post(
            f"{path}/telemetry", content=body if isinstance(body, str | bytes) else json.dumps(body)
        )

    with ThreadPoolExecutor(16) as pool:
        sent = [(pool.submit(post, body), pool.submit(post, {"a": 1})) for body, *_ in REFUSED.values()]
    for (name, (_, status, code, named)), (bad, good) in zip(REFUSED.items(), sent, strict=True):
        error = ok(bad.result(), status)["error"]
        assert (error["code"], named in error["message"]) == (code, True), (name, error)
        ok(good.result(), 202)
    assert "device id" in ok(api.post(f"{path}%0A/telemetry", json={}), 400)["error"]["message"]
    assert in_kafka(stack) - before == len(REFUSED)
    stack.drain()
    assert len(history(api, path)) == len(REFUSED), "equal readings without a timestamp stay apart"


def test_a_thingsboard_device_keeps_its_paths_and_its_token(api, stack):
    path, token = device_path("default", "moved"), "A1_TEST_TOKEN_kept20"
    assert ok(api.post(f"{path}/token", json={"token": token}), 201) == {"token": token}
    ok(api.post(f"{device_path('default', 'other')}/token", json={"token": token}), 409)
    with client_of(stack.server) as device:
        ok(device.post(f"/{token}/attributes", json={"firmware": "1.2.0", "slots": 4}), 200)
        ok(device.post(f"/{token}/telemetry", json=GOOD), 200)
        stack.drain()
        asked = {"clientKeys": "firmware,absent", "sharedKeys": "target"}
        assert ok(device.get(f"/{token}/attributes", params=asked)) == {"client": {"firmware": "1.2.0"}}
        assert ok(device.get(f"/{token}/attributes")) == {"client": {"firmware": "1.2.0", "slots": 4}}
    assert ok(api.get(f"{path}/latest")) == {"a": {"ts": T0, "value": 1}}


def test_the_monthly_quota_counts_what_kafka_took_by_any_way(api, stack):
    org = new_org(api, monthly_messages=5)
    with stack.producer(org) as producer:
        producer.send("d", {"a": 1})
    stack.drain()
    url = f"{device_path(org, 'd')}/telemetry"
    ok(api.post(url, json={"": 1}), 400)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: api.post(url, json=[{"a": 1}, {"a": 2}]), range(8)))
    assert sorted(answer.status_code for answer in answers) == [202] * 4 + [429] * 4
    assert 0 < int(api.post(url, json={}).headers["Retry-After"]) <= 31 * 86_400

    ok(api.patch(f"/orgs/{org}", json={"monthly_messages": 6}))
    ok(api.post(url, json={}, params=WAIT), 200)
    day = {"day": now_ms() // DAY_MS * DAY_MS, "messages": 6, "data_points": 9}
    assert ok(api.get(f"/orgs/{org}/usage")) == {"messages": 6, "data_points": 9, "days": [day]}
    assert ok(api.get(f"/orgs/{org}/usage", params={"to": day["day"]}))["days"] == []


TEXTS_AS_THINGSBOARD_STORES_THEM = {
    "21.5": 21.5,
    "-3": -3,
    "007": 7,
    ".5": 0.5,
    "-.5": -0.5,
    "0.1234567890123456": 0.1234567890123456,
    **{str(whole): whole for whole in (2**53 + 1, 2**63 - 1, -(2**63))},
    **{
        text: text
        for text in ("", "-", "1.", "+1", " 1", "1\n", "1e3", "0x10", "1,5", "1.2.3", "NaN", "true")
    },
    **{text: text for text in (str(2**63), "0.12345678901234567", "9" * 5000, "9" * 400 + ".5")},
}


@pytest.mark.parametrize(("kind", "read"), [("telemetry", "latest"), ("attributes", "attributes")])
def test_texts_that_spell_numbers_become_numbers_on_thingsboards_paths_only(api, kind, read):
    org = new_org(api)
    texts, cast = (
        {f"k{at}": value for at, value in enumerate(values)} | {"nested": {"a": "1"}}
        for values in zip(*TEXTS_AS_THINGSBOARD_STORES_THEM.items(), strict=True)
    )
    moved, native = device_path(org, "moved"), device_path(org, "native")
    token = ok(api.post(f"{moved}/token"))["token"]
    for way_in, path, expected in ((f"/{token}", moved, cast), (native, native, texts)):
        ok(api.post(f"{way_in}/{kind}", json=texts, params=WAIT))
        assert {key: each["value"] for key, each in ok(api.get(f"{path}/{read}")).items()} == expected
    sums = [row["values"]["k0"]["sum"] for row in history(api, moved, resolution="minute", key="k0")]
    assert sums == ([21.5] if kind == "telemetry" else [])

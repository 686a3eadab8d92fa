"""History, and the other reads that are paged."""

import random
from collections import defaultdict
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from pipeline.clock import DAY_MS, HOUR_MS, MINUTE_MS, epoch_ms, now_ms
from tests.support.api import device_path, new_org, ok

TODAY = now_ms() // DAY_MS * DAY_MS
START = TODAY - 4 * DAY_MS
RECENT, OLD = device_path("default", "recent"), device_path("default", "old")
CLOCK_CHANGES = ["2024-03-31", "2024-10-27"]


def store(api, path, readings):
    ok(api.post(f"{path}/telemetry?wait=true", json=readings))
    return sorted(readings, key=lambda reading: reading["ts"])


@pytest.fixture(scope="module")
def recent(api):
    """Over three days. Many share a timestamp."""
    chance = random.Random(4)
    times = [START + chance.randrange(3 * DAY_MS) for _ in range(60)]
    values = [dict.fromkeys(chance.sample("abc", chance.randint(1, 3)), number) for number in range(200)]
    return store(api, RECENT, [{"ts": chance.choice(times), "values": each} for each in values])


@pytest.fixture(scope="module")
def old(api):
    """One reading an hour, for some days around two changes of Europe's clocks."""
    times = [epoch_ms(day) + hour * HOUR_MS for day in CLOCK_CHANGES for hour in range(-48, 72)]
    return store(api, OLD, [{"ts": ts, "values": {"a": number}} for number, ts in enumerate(times)])


def pages(api, path, **query):
    while True:
        yield (page := ok(api.get(path, params=query)))
        if not page["next"]:
            return
        query["cursor"] = page["next"]


def history(api, path, start, **query):
    found = list(pages(api, f"{path}/history", **{"from": start} | query))
    assert all(len(page["rows"]) <= query.get("limit", 10_000) for page in found)
    assert all(page["rows"] for page in found[:-1])
    return [row for page in found for row in page["rows"]]


def rolled_up(readings, bucket_of):
    held = defaultdict(lambda: defaultdict(dict))
    for reading in readings:
        for key, value in reading["values"].items():
            held[bucket_of(reading["ts"])][key][reading["ts"]] = value

    def figures(points):
        values, last = list(points.values()), points[max(points)]
        total, count = sum(values), len(values)
        return {
            "sum": total,
            "count": count,
            "min": min(values),
            "max": max(values),
            "last": last,
            "avg": total / count,
        }

    return [
        {"ts": ts, "values": {key: figures(each) for key, each in keys.items()}} for ts, keys in held.items()
    ]


def test_raw_pages_skip_and_repeat_nothing(api, recent):
    assert history(api, RECENT, START, resolution="raw", limit=7) == recent
    only_a = [
        {"ts": each["ts"], "values": {"a": each["values"]["a"]}} for each in recent if "a" in each["values"]
    ]
    assert history(api, RECENT, START, resolution="raw", key=["a", "absent"], limit=50) == only_a


def test_a_range_includes_its_start_and_excludes_its_end(api, recent):
    start, end = recent[20]["ts"], recent[40]["ts"]
    iso = datetime.fromtimestamp(end / 1000, ZoneInfo("Europe/Istanbul")).isoformat()
    assert history(api, RECENT, start, to=iso, resolution="raw") == [
        each for each in recent if start <= each["ts"] < end
    ]


def test_a_page_of_large_records_ends_early_with_a_cursor(api):
    path = device_path("default", "large")
    readings = [{"ts": START + at, "values": {"text": f"{at:65000}"}} for at in range(270)]
    for first in range(0, len(readings), 15):
        ok(api.post(f"{path}/telemetry", json=readings[first : first + 15], params={"wait": first == 255}))
    found = list(pages(api, f"{path}/history", **{"from": START, "resolution": "raw"}))
    assert len(found) > 1
    assert [row for page in found for row in page["rows"]] == readings


@pytest.mark.parametrize(
    ("query", "width_ms", "level"),
    [
        ({"resolution": "minute"}, MINUTE_MS, "minute"),
        ({"resolution": "hour"}, HOUR_MS, "hour"),
        ({"resolution": "day"}, DAY_MS, "day"),
        ({"interval": "15m"}, 15 * MINUTE_MS, "minute"),
        ({"interval": "7h"}, 7 * HOUR_MS, "hour"),
        ({"interval": "48h"}, 2 * DAY_MS, "day"),
    ],
)
def test_buckets_are_whole_on_every_page(api, recent, query, width_ms, level):
    expected, start = rolled_up(recent, lambda ts: ts - ts % width_ms), START - 2 * DAY_MS
    assert history(api, RECENT, start, limit=11, **query) == expected
    assert history(api, RECENT, start, limit=11, key=list("abc"), **query) == expected
    part = ok(
        api.get(
            f"{RECENT}/history", params={"from": expected[0]["ts"] + 1, "to": expected[1]["ts"] + 1} | query
        )
    )
    assert part == {"resolution": level, "rows": expected[1:2], "next": None}


def midnight_in(zone):
    def bucket_of(ts):
        local = datetime.fromtimestamp(ts // 1000, UTC).astimezone(ZoneInfo(zone))
        return int(local.replace(hour=0, minute=0, second=0, fold=0).timestamp()) * 1000

    return bucket_of


def test_local_days_follow_clock_changes(api, old):
    days = history(api, OLD, "2024-01-01", interval="1d", timezone="Europe/Berlin", limit=5)
    assert days == rolled_up(old, midnight_in("Europe/Berlin"))
    hours = {row["ts"]: row["values"]["a"]["count"] for row in days}
    assert [hours[epoch_ms(day, ZoneInfo("Europe/Berlin"))] for day in CLOCK_CHANGES] == [23, 25]


def test_days_that_start_on_the_half_hour_come_from_minutes(api, recent):
    days = history(api, RECENT, START - DAY_MS, resolution="day", timezone="Asia/Kolkata")
    assert days == rolled_up(recent, midnight_in("Asia/Kolkata"))


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"interval": "90s"}, "whole minutes"),
        ({"interval": "15m", "resolution": "hour"}, "whole hours"),
        ({"interval": "15m", "from": TODAY - 40 * DAY_MS}, "kept for 31 days"),
        (
            {"timezone": "Asia/Kolkata", "from": TODAY - 40 * DAY_MS},
            "days in Asia/Kolkata line up only with minutes",
        ),
        ({"timezone": "Europe/Berlin", "interval": "5h"}, "whole days"),
        ({"timezone": "Berlin"}, "`timezone`"),
        ({"interval": "0m"}, "`interval`"),
        ({"from": "yesterday"}, "`from`"),
        ({"from": 2, "to": 1}, "after"),
        ({"cursor": "c0"}, "`cursor`"),
        ({"limit": 0}, "`limit`"),
        ({"resolution": "week"}, "`resolution`"),
    ],
)
def test_a_read_that_cannot_be_answered_names_the_cause(api, query, cause):
    assert cause in ok(api.get(f"{RECENT}/history", params=query), 400)["error"]["message"]


@pytest.mark.parametrize(
    ("days_ago", "span_ms", "level"),
    [
        (2, DAY_MS, "raw"),
        (2, DAY_MS + 1, "minute"),
        (8, 9_999 * MINUTE_MS, "minute"),
        (8, 10_000 * MINUTE_MS, "hour"),
        (40, 2 * DAY_MS, "hour"),
        (89, HOUR_MS, "raw"),
        (91, HOUR_MS, "hour"),
        (500, 9_999 * HOUR_MS, "hour"),
        (500, 10_000 * HOUR_MS, "day"),
    ],
)
def test_auto_takes_the_finest_level_that_fits_and_is_kept(api, recent, days_ago, span_ms, level):
    start = TODAY - days_ago * DAY_MS
    assert (
        ok(api.get(f"{RECENT}/history", params={"from": start, "to": start + span_ms}))["resolution"] == level
    )


def test_keys_and_the_latest_values_of_a_fleet_are_paged(api, stack):
    org, names = new_org(api, max_keys=50), [f"d{number}" for number in range(5)]
    with stack.producer(org) as producer:
        for name in names:
            producer.send(name, {name: 1}, START)
    stack.drain()
    found = list(pages(api, f"/orgs/{org}/keys", limit=2))
    keys = [each for page in found for each in page["keys"]]
    assert ([each["id"] for each in keys], sorted(each["key"] for each in keys)) == ([1, 2, 3, 4, 5], names)
    assert (found[0]["total"], found[0]["max_keys"]) == (5, 50)
    fleet = [each for page in pages(api, f"/orgs/{org}/latest", limit=2) for each in page["devices"].items()]
    assert fleet == [(name, {name: {"ts": START, "value": 1}}) for name in names]
    assert ok(api.get(f"/orgs/{new_org(api)}/latest")) == {"devices": {}, "next": None}
    many = [f"ısı-{number:020}" for number in range(999)]
    assert (
        ok(api.get(f"/orgs/{org}/latest", params={"device": [*many, "d0"]}))["devices"]["d0"] == fleet[0][1]
    )


def test_dead_letters_are_paged_filtered_and_counted(api, stack):
    org = new_org(api)
    with stack.producer(org) as producer:
        for number in range(5):
            producer.send("d", {"a": 1}, number)
        producer.send("d", {"": 1})
    stack.drain()
    found = list(pages(api, f"/orgs/{org}/dead-letters", limit=2, reason="timestamp_too_small"))
    letters = [each for page in found for each in page["dead_letters"]]
    newest = letters[0]["offset"]
    assert [(each["device"], newest - each["offset"]) for each in letters] == [
        ("d", back) for back in range(5)
    ]
    assert found[0]["reasons"] == {"timestamp_too_small": 5, "invalid": 1}
    latest = ok(api.get(f"/orgs/{org}/dead-letters"))["dead_letters"][0]
    assert (latest["detail"], latest["records"]) == ("record 0: key '' is empty", [0])


@pytest.mark.parametrize(
    "query",
    [{"resolution": "raw"}, {"resolution": "day"}, {"interval": "10y"}, {"timezone": "Europe/Berlin"}],
)
def test_a_range_may_reach_far_past_the_calendar(api, recent, query):
    rows = history(api, RECENT, -(10**30), to=10**30, key="a", **query)
    counts = [1 if query.get("resolution") == "raw" else row["values"]["a"]["count"] for row in rows]
    times = [each["ts"] for each in recent if "a" in each["values"]]
    assert sum(counts) == len(times if query.get("resolution") == "raw" else set(times))
    assert history(api, RECENT, 10**30, **query) == history(api, RECENT, -(10**30), to=-1, **query) == []


@pytest.fixture(scope="module")
def doors(api):
    """One device that has numbers and booleans, and one that has only booleans."""
    times = range(START, START + 28 * HOUR_MS, HOUR_MS)
    for device, numbers in (("mixed", {"heat": 20}), ("door", {})):
        readings = [{"ts": ts, "values": {"door_open": True} | numbers} for ts in times]
        store(api, device_path("default", device), readings)


@pytest.mark.parametrize(
    ("device", "keys", "level"),
    [
        ("mixed", ["door_open"], "raw"),
        ("mixed", ["door_open", "heat"], "raw"),
        ("mixed", ["heat"], "minute"),
        ("mixed", ["heat", "never sent"], "minute"),
        ("mixed", [], "minute"),
        ("door", [], "raw"),
    ],
)
def test_auto_reads_a_key_that_holds_no_numbers_from_raw_rows(api, doors, device, keys, level):
    found = list(
        pages(api, f"{device_path('default', device)}/history", key=keys, limit=20, **{"from": START})
    )
    assert [(page["resolution"], len(page["rows"])) for page in found] == [(level, 20), (level, 8)]


def test_the_command_shows_a_key_that_holds_no_numbers(stack, doors):
    done = stack.run("history", "mixed", "--key", "door_open", "--from", "-5d")
    assert (done.stdout.count("true"), done.stderr) == (28, "28 row(s) from the raw level.\n")
    done = stack.run("history", "mixed", "--key", "door_open", "--from", "-5d", "--interval", "1h")
    assert "Only numbers roll up" in done.stderr


@pytest.mark.parametrize(
    ("plan_days", "level", "kept_days"),
    [(None, "raw", 90), (None, "minute", 31), (None, "hour", None), (10, "raw", 10), (10, "day", 10)],
)
def test_every_page_of_a_range_that_starts_before_its_level_says_so(api, plan_days, level, kept_days):
    path = device_path(new_org(api, retention_days=plan_days), "d")
    store(api, path, [{"ts": START + days * DAY_MS, "values": {"a": 1}} for days in (0, 1)])
    before = now_ms()
    first, second = pages(api, f"{path}/history", resolution=level, limit=1, **{"from": TODAY - 365 * DAY_MS})
    for page in (first, second):
        if kept_days:
            assert before <= page["kept_from"] + kept_days * DAY_MS <= now_ms() + 1000
        else:
            assert "kept_from" not in page
    assert "kept_from" not in ok(api.get(f"{path}/history", params={"from": START, "resolution": level}))


@pytest.mark.parametrize("path", [f"{OLD}/history", "/orgs/default/history"])
@pytest.mark.parametrize("level", ["raw", "minute"])
def test_an_export_that_would_leave_out_older_data_is_refused(api, old, path, level):
    def export(**query):
        return api.get(path, params={"format": "csv", "resolution": level, "from": "2024-01-01"} | query)

    within_an_hour = {"from": old[0]["ts"] + 1, "to": old[0]["ts"] + 2}
    for refused in (export(), export(key="a"), export(**within_an_hour)):
        assert "the hour level has older data" in ok(refused, 400)["error"]["message"]
    for allowed in (export(key="b"), export(to=old[0]["ts"]), export(**{"from": old[-1]["ts"] + HOUR_MS})):
        assert allowed.status_code == 200
        assert TODAY - 91 * DAY_MS < int(allowed.headers["Tidemark-Kept-From"]) < TODAY
    whole = export(resolution="hour", to="2025-01-01")
    assert (len(whole.text.splitlines()), "Tidemark-Kept-From" in whole.headers) == (1 + len(old), False)


def test_commands_say_where_a_level_begins(stack, old):
    refused = stack.run("export", "--device", "old", "--from", "2024-01-01")
    assert (refused.returncode, refused.stdout, "the hour level" in refused.stderr) == (2, "", True)
    for command in (
        ("export", "--device", "old"),
        ("history", "old", "--from", "2024-01-01", "--resolution", "raw", "--json"),
    ):
        done = stack.run(*command)
        assert (done.returncode, done.stderr.startswith("The raw level is kept from 20")) == (0, True), done


def test_a_page_is_bounded_by_its_json_although_keys_are_stored_as_small_ids(api, stack):
    org, values = new_org(api), dict.fromkeys((f"{number:0255}" for number in range(2000)), 1)
    stack.send([("d", START + at, values) for at in range(140)], org)
    query = {"from": START, "resolution": "raw"}
    first = api.get(f"{device_path(org, 'd')}/history", params=query)
    assert 16 << 20 < len(first.content) <= 64 << 20
    page = first.json()
    rest = ok(api.get(f"{device_path(org, 'd')}/history", params=query | {"cursor": page["next"]}))
    assert [row["ts"] - START for row in page["rows"] + rest["rows"]] == list(range(140))

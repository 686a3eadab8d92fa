"""Organisations, plans, devices and profiles."""

import pytest

from pipeline.clock import now_ms
from tests.support.api import client_of, device_path, new_key, new_org, ok


def test_an_organisation_is_created_once(api):
    plan = {
        "id": "telemetry",
        "retention_days": 30,
        "max_keys": 100_000,
        "monthly_messages": None,
        "raw_days": 90,
    }
    assert ok(api.post("/orgs", json={"id": "telemetry", "retention_days": 30}), 201) == plan
    assert ok(api.get("/orgs/telemetry")) == plan
    assert plan in ok(api.get("/orgs"))["orgs"]
    assert ok(api.post("/orgs", json={"id": "telemetry"}), 409)["error"]["code"] == "conflict"
    assert ok(api.get("/orgs/nobody"), 404)["error"]["code"] == "not_found"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ('{"id": "a/b"}', "`id`"),
        ('{"id": "a\\n"}', "`id`"),
        ('{"id": "a", "retention_day": 3}', "retention_day"),
        ('{"id": "a", "max_keys": 0}', "`max_keys`"),
        ("{", "truncated"),
    ],
)
def test_a_wrong_organisation_is_refused_by_name(api, body, named):
    assert named in ok(api.post("/orgs", content=body), 400)["error"]["message"]


def test_shortening_a_plan_needs_confirmation(api, stack):
    org = new_org(api, monthly_messages=5)
    with stack.producer(org) as producer:
        producer.send("d", {"a": 1}, now_ms() - 40 * 86_400_000)
    stack.drain()
    error = ok(api.patch(f"/orgs/{org}", json={"retention_days": 7}), 409)["error"]
    assert (error["code"], error["would_erase"]) == (
        "unconfirmed",
        {"raw": 1, "minute": 0, "hour": 1, "day": 1},
    )
    plan = ok(api.patch(f"/orgs/{org}?confirm=true", json={"retention_days": 7}))
    assert (plan["retention_days"], plan["monthly_messages"]) == (7, 5)
    plan = ok(
        api.patch(f"/orgs/{org}", json={"retention_days": 6, "monthly_messages": None, "confirm": True})
    )
    assert (plan["retention_days"], plan["monthly_messages"]) == (6, None)


def test_a_key_sees_only_its_own_organisation(api, stack):
    org = new_org(api)
    with client_of(stack.server, new_key(api, org, "read")) as reader:
        assert [each["id"] for each in ok(reader.get("/orgs"))["orgs"]] == [org]
        assert ok(reader.get("/me")) == {"org": org, "scope": "read"}
    assert ok(api.get("/me")) == {"org": None, "scope": "admin"}


def test_devices_are_paged_and_searched(api, stack):
    org, names = new_org(api), sorted(["50%_off", "Çamlık/3", *(f"Pump-{number}" for number in range(23))])
    with stack.producer(org) as producer:
        for name in names:
            producer.send(name, {"a": 1})
    stack.drain()

    listed, query = [], {"limit": 5}
    while (page := ok(api.get(f"/orgs/{org}/devices", params=query)))["next"]:
        listed, query = listed + page["devices"], query | {"cursor": page["next"]}
    assert [each["id"] for each in listed + page["devices"]] == names
    assert (page["total"], page["online"]) == (25, 25)
    for search, found in [
        ("pUMP-2", ["Pump-2", "Pump-20", "Pump-21", "Pump-22"]),
        ("%", ["50%_off"]),
        ("çam", ["Çamlık/3"]),
    ]:
        page = ok(api.get(f"/orgs/{org}/devices", params={"search": search}))
        assert ([each["id"] for each in page["devices"]], page["total"]) == (found, len(found))


def test_a_profile_can_be_set_before_the_first_message(api, stack):
    path = device_path("default", "new/one")
    ok(api.get(path), 404)
    unseen = {"id": "new/one", "profile": "meter", "online": False, "last_seen": None}
    assert ok(api.put(path, json={"profile": "meter"})) == ok(api.get(path)) == unseen
    before = now_ms()
    with stack.producer() as producer:
        producer.send("new/one", {"a": 1})
    stack.drain()
    device = ok(api.put(path, json={"profile": None}))
    assert (device["profile"], device["online"]) == (None, True)
    assert before <= device["last_seen"] <= now_ms()

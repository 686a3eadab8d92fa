"""A flow's test run says what a worker would do, also where the store leaves something out."""

from pipeline.clock import DAY_MS, now_ms
from tests.support.api import device_path, new_org, ok


def tried(api, org, payload):
    records = ok(api.post(f"/orgs/{org}/flows/root/test", json={"device": "d", "payload": payload}))[
        "records"
    ]
    return [(each["dropped"], each["skipped_keys"]) for each in records]


def test_keys_past_the_cap_and_empty_records(stack, api):
    org = new_org(api, max_keys=2)
    ok(api.post(device_path(org, "d") + "/telemetry?wait=true", json={"a": 1}))
    payload = [
        {"ts": now_ms() + n, "values": values}
        for n, values in enumerate([{"b": 1}, {"a": 2, "c": 1}, {"c": 1}, {"a": None}])
    ]
    assert tried(api, org, payload) == [(None, []), (None, ["c"]), ("key_cap", ["c"]), ("no_values", [])]
    assert stack.rows("SELECT key FROM keys WHERE org = {org:String}", org=org) == [{"key": "a"}]


def test_an_hour_whose_fingerprints_have_expired(stack, api):
    org, ts = new_org(api), now_ms() - 200 * DAY_MS
    ok(api.post(device_path(org, "d") + "/telemetry?wait=true", json={"ts": ts, "values": {"a": 1}}))
    assert tried(api, org, {"ts": ts, "values": {"a": 2}}) == [(None, [])]
    stack.compact()
    stack.store.execute("TRUNCATE TABLE raw_records")
    assert tried(api, org, {"ts": ts, "values": {"a": 2}}) == [("too_old", [])]

"""Windows and deletion through the API and the command line."""

import json

from pipeline.clock import now_ms
from tests.support.api import client_of, device_path, new_key, new_org, ok


def test_recent_comes_from_the_owners_memory_by_key_and_oldest_first(stack, api):
    ts, path = now_ms(), device_path("default", "hall/3") + "/recent"
    stack.send([("hall/3", ts, {"flow": 2.5, "mode": "007"}), ("hall/3", ts - 1, {"flow": 21, "on": True})])
    flow = [{"ts": ts - 1, "value": 21}, {"ts": ts, "value": 2.5}]
    answer = api.get(path)
    assert answer.headers["Tidemark-Source"] == "memory"
    assert ok(answer) == {
        "flow": flow,
        "mode": [{"ts": ts, "value": "007"}],
        "on": [{"ts": ts - 1, "value": True}],
    }
    assert ok(api.get(path, params={"key": ["flow", "unknown"]})) == {"flow": flow}
    assert json.loads(stack.run("recent", "hall/3", "--key", "flow", "--json").stdout) == {"flow": flow}
    lines = [line.split() for line in stack.run("recent", "hall/3").stdout.splitlines()[1:]]
    assert [(key, value) for key, _, value in lines] == [
        ("flow", "21"),
        ("flow", "2.5"),
        ("mode", "007"),
        ("on", "true"),
    ]
    ok(api.get(device_path("default", "misspelt") + "/recent"), 404)


def test_deleting_needs_the_manage_scope_and_hides_the_device_at_once(stack, api):
    path = device_path(org := new_org(api), "pump")
    stack.send([("pump", now_ms(), {"flow": 1})], org)
    with client_of(stack.server, new_key(api, org, "read")) as reader:
        ok(reader.delete(path), 403)
        ok(reader.get(f"{path}/deletion"), 404)
        assert ok(api.delete(path), 202)["state"] == "queued"
        ok(reader.get(path), 404)
        ok(reader.get(f"{path}/recent"), 404)
        assert ok(reader.get(f"{path}/deletion"))["device"] == "pump"


def test_the_delete_command_asks_first_and_follows_the_purge(stack, api):
    stack.send([("valve", now_ms(), {"open": True})])
    stack.compact()
    assert stack.run("device", "delete", "valve", stdin="n\n").returncode == 2
    ok(api.get(device_path("default", "valve")))
    run = stack.run("device", "delete", "valve", stdin="y\n")
    assert (run.returncode, "Its rows are erased" in run.stdout) == (0, True), run.stderr
    assert not stack.rows("SELECT 1 FROM raw_records WHERE device = 'valve'")
    progress = json.loads(stack.run("device", "deletion", "valve", "--json").stdout)
    assert progress["steps_done"] == progress["steps"] > 0

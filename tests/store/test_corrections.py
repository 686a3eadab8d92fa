"""A series has one value at a timestamp, the last to arrive."""

import pytest

from pipeline.clock import DAY_MS, now_ms
from pipeline.control.events import SaveFlow
from tests.support.api import device_path, new_org, ok

DAY = (now_ms() // DAY_MS - 2) * DAY_MS


def figures(stack, org, view):
    sql = f"SELECT key, sum(count), sum(sum) FROM {view} WHERE org = '{org}' GROUP BY key"
    return {key: tuple(rest) for key, *rest in (row.values() for row in stack.rows(sql))}


@pytest.mark.parametrize("compacted", [False, True])
def test_the_true_value_replaces_a_wrong_one_everywhere_but_in_the_latest_value(stack, api, compacted):
    path = device_path(org := new_org(api), "pump")
    stack.send([("pump", DAY, {"flow": 9999, "heat": 3})], org)
    if compacted:
        stack.compact()
    stack.send([("pump", DAY, {"flow": 21})], org)
    for _ in range(2):
        for view in ("rollup_1m", "rollup_1h", "rollup_1d"):
            assert figures(stack, org, view) == {"flow": (1, 21), "heat": (1, 3)}
        span = {"from": DAY, "to": DAY + DAY_MS}
        (day,) = ok(api.get(f"{path}/history", params=span | {"resolution": "day"}))["rows"]
        assert day["values"]["flow"] == {"sum": 21, "count": 1, "min": 21, "max": 21, "last": 21, "avg": 21}
        raw = ok(api.get(f"{path}/history", params=span | {"resolution": "raw"}))["rows"]
        assert [row["values"] for row in raw] == [{"flow": 9999, "heat": 3}, {"flow": 21}]
        assert ok(api.get(f"{path}/latest"))["flow"]["value"] == 9999
        stack.compact()


@pytest.mark.parametrize("days_old", [0, 3000])
def test_a_file_with_one_more_column_doubles_nothing(stack, api, tmp_path, days_old):
    org, file = new_org(api), tmp_path / "pump.csv"
    for header, row in (("ts,flow", "{},2"), ("ts,flow,heat", "{},2,3"), ("ts,heat", "{},3")):
        file.write_text(
            "\n".join([header, *(row.format(DAY - days_old * DAY_MS + 1000 * n) for n in range(500))])
        )
        assert (run := stack.run("import", file, "--device", "pump", "--org", org)).returncode == 0, (
            run.stderr
        )
        stack.compact()
    assert "500 duplicate" in run.stdout
    assert figures(stack, org, "rollup_1d") == {"flow": (500, 1000), "heat": (500, 1500)}


def test_an_export_that_is_imported_through_a_flow_changes_nothing(stack, api, tmp_path):
    org, file = new_org(api), tmp_path / "export.csv"
    stack.control.submit(SaveFlow(org, "root", "steps: [{set: {flow: flow * 10}}, save_telemetry]"))
    stack.send([("pump", DAY + n, {"flow": n + 1, "state": "on"}) for n in range(100)], org)
    file.write_text(stack.run("export", "--org", org, "--resolution", "raw", "--format", "csv").stdout)
    assert (run := stack.run("import", file, "--org", org)).returncode == 0, run.stderr
    assert "100 duplicate" in run.stdout
    assert figures(stack, org, "rollup_1d") == {"flow": (100, 50_500)}

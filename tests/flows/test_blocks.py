import json

import numpy as np
import pytest

from pipeline import flows
from tests.flows.driver import T0, Driver, Outcome, Reading, flow_of, series, through


def only(steps, values):
    (outcome,) = through(steps, values)
    assert outcome.error is None
    return outcome.values


def test_the_default_flow_sorts_by_kind_and_copies_nothing():
    driver = Driver(flows.DEFAULT_ROOT)
    _, batch = driver.batch([Reading({"a": 1, "b": "x"}), Reading({"fw": "1"}, kind="attributes")])
    output = flows.run(driver.flow, batch)
    assert output.saved_as.tolist() == [flows.Saved.TELEMETRY, flows.Saved.ATTRIBUTES]
    assert output.records.numbers is batch.records.numbers
    assert output.records.others is batch.records.others


def test_an_empty_batch_gives_nothing():
    assert through([{"latest": {"p": "a"}}, {"filter": "latest.p > 0"}, "flatten"]) == []


def test_a_saved_record_leaves_the_flow():
    steps = [{"if": "a = 1", "then": ["save_attributes"]}, {"set": {"b": "c + 1"}}]
    assert through(steps, {"a": 1, "c": "x"}, {"a": 2, "c": 1}) == [
        Outcome("attributes", {"a": 1, "c": "x"}),
        Outcome("telemetry", {"a": 2, "b": 2, "c": 1}),
    ]


def test_a_null_condition_is_false():
    assert through([{"filter": "missing > 0"}], {"a": 1}) == [Outcome()]
    assert only([{"if": "missing > 0", "then": [], "else": [{"set": {"b": 2}}]}], {}) == {"b": 2}


def test_set_reads_the_record_as_it_reached_the_block():
    assert only([{"set": {"a": "b", "b": "a"}}], {"a": 1, "b": "x"}) == {"a": "x", "b": 1}


def test_null_results_remove_the_key_and_are_counted_for_saved_records():
    driver = Driver(
        flow_of({"set": {"a": "nullif(a, -999)", "b": "1 / 0"}}, {"filter": "c"}, "save_telemetry")
    )
    outcomes = driver.send(series({"a": -999, "c": True}, {"a": 1, "c": True}, {"a": -999}))
    assert [each.values for each in outcomes] == [{"c": True}, {"a": 1, "c": True}, None]
    assert driver.skipped_values == 3


def test_rename_swaps_and_replaces():
    assert only([{"rename": {"a": "b", "b": "a"}}], {"a": 1, "b": "x"}) == {"a": "x", "b": 1}
    outcomes = through([{"rename": {"a": "b"}}], {"a": 1, "b": "x"}, {"b": "y"})
    assert [each.values for each in outcomes] == [{"b": 1}, {"b": "y"}]


@pytest.mark.parametrize(
    ("glob", "kept"),
    [
        ("a*", {"a", "a.b", "ab"}),
        ("a.b", {"a.b"}),
        ("?", {"a", "A", "ç"}),
        ("ch[1-2]", {"ch1"}),
        ("ch[!1]", {"ch3"}),
        ("Power [kW]", {"Power [kW]"}),
        ("*(*", {"flow (l,min)"}),
    ],
)
def test_keep_and_drop_match_whole_keys(glob, kept):
    values = dict.fromkeys(["a", "A", "ab", "a.b", "ç", "ch1", "ch3", "Power [kW]", "flow (l,min)"], 1)
    assert set(only([{"keep": [glob]}], values)) == kept
    assert set(only([{"drop": [glob]}], values)) == set(values) - kept


def test_flatten_keeps_types_arrays_and_large_integers():
    nested = {"n": 1, "t": "007", "b": False, "big": 2**53 + 1, "list": [{"x": 1}], "empty": {}, "none": None}
    driver = Driver(flow_of("flatten", "save_telemetry"))
    (outcome,) = driver.send(series({"o": {"p": nested}, "nothing": {"x": None}}))
    assert outcome.values == {f"o.p.{key}": value for key, value in nested.items() if value is not None}
    assert driver.skipped_values == 2


@pytest.mark.parametrize(
    ("step", "values", "problem"),
    [
        ("flatten", {"a": {"b": 1}, "a.b": "x"}, "key 'a.b' would stand twice"),
        ("flatten", {"a": {"b.c": 1, "b": {"c": 2}}}, "key 'a.b.c' would stand twice"),
        ("flatten", {"a": {"ç" * 127: 1}}, "is over 255 bytes"),
        ("flatten", {"a": {"b\a": 1}}, "has a control character"),
        ("flatten", {"a": dict.fromkeys(map(str, range(2001)), 1)}, "over 2,000 keys"),
        ({"set": {"new": 1}}, dict.fromkeys(map(str, range(2000)), 1), "over 2,000 keys"),
        ({"set": {"a": "a || 'x'"}}, {"a": "x" * 65_536}, "key 'a' would have a value over 64 KiB"),
        ({"rename": {"a": "c", "b": "c"}}, {"a": 1, "b": "x"}, "key 'c' would stand twice"),
    ],
)
def test_a_record_that_would_break_a_limit_fails_alone(step, values, problem):
    before, outcome, after = through([step], {"z": 1}, values, {"z": 2})
    assert outcome.saved_as is None
    assert outcome.error.startswith("line 1, steps[0]: ")
    assert problem in outcome.error
    assert (before.values["z"], after.values["z"]) == (1, 2)


def test_text_cannot_grow_beyond_the_size_of_its_record():
    doubling = [{"set": {"a": "a || a"}}] * 40
    assert "too much text" in through(doubling, {"a": "x"})[0].error
    assert only(doubling[:1], {"a": "x" * 30_000}) == {"a": "x" * 60_000}


def test_metadata_counts_against_each_record_that_handles_it():
    driver = Driver(flow_of({"set": {"a": "length(upper(metadata.m))"}}, "save_telemetry"))
    small, large = driver.send([Reading({}, T0 + n, metadata={"m": "x" * n}) for n in (100, 100_000)])
    assert small.values == {"a": 100}
    assert "too much text" in large.error


def test_a_flow_reads_the_messages_of_its_own_records():
    driver = Driver(flow_of({"set": {"who": "msg.device || metadata.m"}}, "save_telemetry"))
    readings = [Reading({}, device=name, metadata={"m": name.upper()}) for name in "abc"]
    driver.send(readings[:1])
    assert [each.values for each in driver.send(readings)] == [None, {"who": "bB"}, {"who": "cC"}]


def test_a_run_leaves_its_input_alone():
    steps = ["flatten", {"rename": {"a": "b"}}, {"set": {"c": "b"}}, {"drop": ["b"]}, "save_telemetry"]
    driver = Driver(flow_of(*steps))
    _, batch = driver.batch(series({"a": 1, "o": {"x": "y"}}, {"a": "t"}))
    arrays = [batch.records.numbers.key, batch.records.others.key, batch.records.others.record]
    before = [each.copy() for each in arrays]
    assert flows.trace(driver.flow, batch) == flows.trace(driver.flow, batch)
    assert all(map(np.array_equal, before, arrays))


def test_a_trace_shows_each_block_and_what_would_be_saved():
    steps = [
        {"latest": {"p": "a"}},
        {"filter": "a > 0"},
        {"if": "a > latest.p", "then": [{"set": {"up": True}}]},
    ]
    driver = Driver(flow_of(*steps, "save_telemetry"))
    _, batch = driver.batch(series({"a": 1}, {"a": 2.5}, {"a": 0}, {"a": "x"}))
    traces = json.loads(json.dumps(flows.trace(driver.flow, batch)))
    assert [[step["outcome"] for step in each["steps"]] for each in traces] == [
        ["passed", "passed", "else", "saved"],
        ["passed", "passed", "then", "passed", "saved"],
        ["passed", "filtered"],
        ["passed", "failed"],
    ]
    assert [each["steps"][0]["latest"] for each in traces[:2]] == [{"p": None}, {"p": {"ts": T0, "value": 1}}]
    changed = {"a": 2.5, "up": True}
    assert traces[1]["steps"][3] == {
        "block": "set",
        "path": "steps[2].then[0]",
        "line": 1,
        "outcome": "passed",
        "values": changed,
    }
    assert [(each["saved_as"], each["values"], each["error"]) for each in traces[1:]] == [
        ("telemetry", changed, None),
        (None, None, None),
        (None, None, "line 1, steps[1].filter: a is not a number"),
    ]

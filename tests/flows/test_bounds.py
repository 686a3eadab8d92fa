"""What a worker relies on to budget a flow: its growth, its loading, and the size of its steps."""

import json
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from pipeline import flows
from pipeline.errors import Refused
from pipeline.flows.expressions import patterns
from pipeline.messages.latest_rule import latest_events, moves_latest
from tests.flows import heavy
from tests.flows.driver import Driver, Reading, flow_of, series, through
from tests.flows.test_against_model import compare, traffic
from tests.model import writing

EXAMPLES = Path(__file__).parents[2] / "docs" / "flows"


def record_bytes(records):
    keys, sizes = records.keys.to_pylist(), 16 * records.counts()
    others = records.others
    for row, key, value in zip(others.record, others.key, others.value.to_pylist(), strict=True):
        sizes[row] += len(keys[key].encode()) + len(value.encode())
    return sizes


def check_growth(source, readings):
    """Returns the most that a record grew."""
    driver = Driver(source)
    _, batch = driver.batch(readings)
    sent, peak = record_bytes(batch.records), np.zeros(len(readings))

    def observe(block, work, reached, passed):
        peak[work.rows] = np.maximum(peak[work.rows], record_bytes(work.records()) - sent[work.rows])

    flows.run(driver.flow, batch, observe)
    assert (peak <= driver.flow.memory_bytes(batch.records, batch.messages, 0)).all(), source
    return peak.max()


def test_random_flows_grow_no_record_beyond_their_bound():
    grown = [
        check_growth(writing.random_flow(seed).source, traffic(random.Random(seed), 20)) for seed in range(20)
    ]
    assert np.count_nonzero(grown) > 5


@pytest.mark.parametrize(
    "steps",
    [
        [{"set": {"n" * 255: f"'{'x' * 8000}'"}}],
        [{"set": {"b": "replace(text, 'a', '\x01\x01')"}}, {"set": {"c": "b || b"}}],
        [{"set": {"b": "upper(greek)", "c": "metadata.topic || msg.device", "d": "CAST(o AS TEXT)"}}],
        [{"rename": {"o": "p" * 200}}, "flatten"],
        [{"set": {"p" * 200: "o"}}, "flatten"],
        [{"rename": {"text": "t" * 255}}],
    ],
)
def test_the_bound_covers_every_way_to_grow(steps):
    values = {"text": "a" * 500, "greek": "ΐ" * 500, "o": {"n" * 40: dict.fromkeys("abcdefgh", "\\")}}
    assert check_growth(flow_of(*steps), [Reading(values, metadata={"topic": "\x01" * 900})]) > 200


@pytest.mark.parametrize("expression", ["latest.was", "coalesce(text, latest.was)"])
def test_copying_a_latest_value_is_charged_by_the_values_that_there_are(expression):
    source = flow_of({"latest": {"was": "text"}}, {"set": {"copy": expression}}, "save_telemetry")
    readings = series({"text": "a" * 300}, {"other": 1})
    assert check_growth(source, readings) > 300
    batch = Driver(source).batch(readings)[1]
    assert flows.parse(source).memory_bytes(batch.records, batch.messages, 0).max() < 5000


def test_the_bound_covers_a_text_that_grows_with_each_record():
    steps = (
        {"latest": {"was": "text"}},
        {"set": {"text": "concat(latest.was, 'abcdefghij')"}},
        "save_telemetry",
    )
    assert check_growth(flow_of(*steps), series(*[{"a": 1}] * 50)) > 500


def test_the_bound_is_small_for_ordinary_flows():
    values = {"temperature_f": 70, "energy_kwh": 1, "state": "on" * 500, "ENERGY": {"Power": 41.7}}
    batch = Driver(flows.DEFAULT_ROOT).batch(series(values))[1]
    sent = batch.records, batch.messages
    assert flows.parse(flows.DEFAULT_ROOT).memory_bytes(*sent) == 0
    bounds = [flows.parse(path.read_text()).memory_bytes(*sent)[0] for path in EXAMPLES.glob("*.yaml")]
    assert 0 < max(bounds) <= 100


def test_the_smallest_steps_change_no_result(monkeypatch):
    for name, value in {
        "slices._SLICE_BYTES": 1500,
        "slices._WEIGHING_A_STEP": 200,
        "expressions.program._STEP_BYTES": 1500,
        "expressions.program._STEP_NS": 50_000,
        "expressions.program._FAILURES_A_COLUMN": 2,
        "latest._MOST_POINTS": 100,
        "flatten._JSON_BYTES_A_STEP": 30,
        "keys._MATCHING_A_STEP": 50,
        "keys._LOOKUP_BYTES_A_STEP": 50,
        "engine._REFUSALS_A_STEP": 3,
    }.items():
        monkeypatch.setattr(f"pipeline.flows.{name}", value)
    assert all(compare(seed) for seed in range(200, 206))


@pytest.mark.parametrize(("case", "least_steps"), [("unicode repeats", 100), ("long constant", 4)])
def test_a_heavy_block_is_run_in_many_steps(case, least_steps):
    steps, count, keys, options = heavy.CASES[case]
    flow = flows.parse(flow_of(*steps).replace("{99}", "{2}"))
    yielded = list(flows.start(flow, heavy.batch_of(flow, count, keys, **options)))
    assert len(yielded) >= least_steps
    assert np.median(list(map(len, yielded))) <= max(1, count / 4)


@pytest.mark.parametrize(
    "pattern", [r"^\w{3}\b", r"[^\w-]", r"(?i)\P{Lu}\W", r"[\pL\d]+\\w", r"[\W--\s]\pN", r"(?i)[^\p{Ll}]"]
)
def test_a_pattern_narrowed_to_ascii_finds_the_same_there(pattern):
    rng = random.Random(0)
    texts = pl.Series(["".join(rng.choices("aKs7_- \\w.\n", k=6)) for _ in range(2000)]).str
    found = texts.extract(pattern, 0)
    assert found.is_not_null().any()
    assert found.equals(texts.extract(patterns.checked(pattern).for_ascii, 0))


def test_word_characters_are_those_of_unicode():
    outcomes = through([{"set": {"s": r"regexp_extract(s, '\w+')"}}], {"s": "-sıcak-"}, {"s": "-warm-"})
    assert [each.values["s"] for each in outcomes] == ["sıcak", "warm"]


def test_a_wide_pattern_on_a_text_longer_than_any_value_fails_its_record():
    steps = [{"filter": f"s || s NOT LIKE '%{'b' * 250}'"}]
    short, long = through(steps, {"s": "a" * 30_000}, {"s": "a" * 60_000})
    assert short.saved_as == "telemetry"
    assert "too long for this pattern" in long.error


def test_a_bug_in_the_parser_fails_the_flows_records_and_not_its_caller(monkeypatch):
    driver = Driver(flows.DEFAULT_ROOT)
    monkeypatch.setattr("pipeline.flows.parser.reachability", None)
    driver.flow = flow = flows.finished(flows.load("steps: [save_telemetry] # Only this test loads it."))
    assert "TypeError" in flow.fault
    assert [each.error for each in driver.send(series({"a": 1}, {"a": 2}))] == [flow.fault] * 2


def test_loading_is_done_once_and_in_steps():
    source = json.dumps({"steps": [{"set": {f"only_here_{at}": at for at in range(20)}}]})
    assert len(list(flows.load(source))) > 20
    assert list(flows.load(source)) == []


def test_a_test_run_ends_at_its_deadline_even_while_no_block_is_observed():
    total = flow_of({"latest": {"p": "a"}}, {"set": {"a": "a + coalesce(latest.p, 0)"}}, "save_telemetry")
    driver, seconds = Driver(total), iter(range(1000))
    _, batch = driver.batch(series(*[{"a": 1}] * 50))
    tracer = flows.Tracer(batch, clock=lambda: next(seconds))
    with pytest.raises(Refused, match="over 5 seconds"):
        tracer.finish(flows.start(driver.flow, batch, tracer.observe))
    assert not tracer.records[0]["steps"]


@pytest.mark.parametrize("scale", [1, 2**60])
@pytest.mark.parametrize("most_events", [1, 5])
def test_the_latest_value_moves_only_to_a_strictly_newer_timestamp(scale, most_events):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, most_events + 1, 200)
    ts, stored = rng.integers(0, 4, counts.sum()) * scale, np.maximum(rng.integers(-1, 4, 200) * scale, -1)
    moves, winners = [], []
    for count, newest in zip(counts, stored, strict=True):
        winners.append(-1)
        for event in range(len(moves), len(moves) + count):
            moves.append(ts[event] > newest)
            if moves[-1]:
                newest, winners[-1] = ts[event], event
    assert moves_latest(ts, counts, stored).tolist() == moves
    assert latest_events(ts, counts, stored).tolist() == winners

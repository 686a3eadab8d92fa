import pytest

from pipeline import flows
from tests.flows.driver import T0, Driver, Reading, flow_of, series

LATEST = {"latest": {"p": "a"}}
ECHO = {"set": {"saw": "latest.p"}}
DEADBAND = {"filter": "latest.p IS NULL OR abs(a - latest.p) >= 5"}
TOTAL = {"set": {"a": "a + coalesce(latest.p, 0)"}}


def seen(readings, *steps, capped=()):
    outcomes = Driver(flow_of(LATEST, ECHO, *steps, "save_telemetry"), capped).send(readings)
    return [(each.values or {}).get("saw") for each in outcomes]


def test_latest_has_any_type_and_stays_with_its_device():
    values = [1, "x", True, {"k": [2]}, 2**60, 5]
    own, other = series(*({"a": each} for each in values)), series(*[{"b": 1}] * 6, device="e")
    found = seen([each for pair in zip(own, other, strict=True) for each in pair])
    assert (found[::2], found[1::2]) == ([None, *values[:-1]], [None] * 6)


@pytest.mark.parametrize(
    "between",
    [
        Reading({"a": 2}, T0 - 1),
        Reading({"a": 2}, T0),
        Reading({"a": 2}, T0 + 1, storable=False),
        Reading({"a": 2}, T0 + 1, kind="attributes"),
        Reading({"a": 2, "ok": False}, T0 + 1),
        Reading({"a": 2, "ok": "fails"}, T0 + 1),
    ],
    ids=["late", "correction", "too old", "attributes", "filtered", "failed"],
)
def test_what_does_not_move_latest(between):
    steps = [{"filter": "coalesce(ok, TRUE)"}, {"if": "msg.kind = 'attributes'", "then": ["save_attributes"]}]
    assert seen([Reading({"a": 1}), between, Reading({}, T0 + 2)], *steps)[2] == 1


def test_a_capped_key_never_has_a_latest_value():
    assert seen(series({"a": 1}, {"a": 2}), capped=["a"]) == [None, None]


@pytest.mark.parametrize(("first_time", "expected"), [({"drop": ["a"]}, None), ({"filter": False}, 1)])
def test_a_twin_moves_latest_only_if_the_first_was_not_saved(first_time, expected):
    readings = [Reading({"a": 1}, metadata={"try": "1"}), Reading({"a": 1}), Reading({}, T0 + 1)]
    assert seen(readings, {"if": "metadata.try = '1'", "then": [first_time]})[2] == expected


def test_each_record_of_a_running_total_sees_the_one_before():
    assert seen(series(*[{"a": 2}] * 100), TOTAL) == [None, *range(2, 200, 2)]


def effort(step, values):
    """How many passes a backlog takes, and how many records go through them in all."""
    driver, sizes = Driver(flow_of(LATEST, step, "save_telemetry")), []
    _, batch = driver.batch(series(*({"a": each} for each in values)))
    block = type(driver.flow.steps[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block, "apply", lambda _, work, active: sizes.append(work.size) or active)
        flows.run(driver.flow, batch)
    return len(sizes), sum(sizes)


def test_a_backlog_whose_guesses_hold_takes_few_passes():
    passes, records = effort(DEADBAND, [i // 100 * 10 + i % 3 for i in range(10_000)])
    assert passes < 20
    assert records < 50_000


def test_a_backlog_whose_guesses_fail_takes_work_in_proportion_to_its_length():
    (_, short), (_, long) = (effort(DEADBAND, [i / 10 for i in range(count)]) for count in (4_000, 16_000))
    assert long < 5 * short

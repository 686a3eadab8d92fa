"""The flows that the manual ships do what it says."""

import re
from pathlib import Path

import pytest

from pipeline import flows
from pipeline.flows.expressions.functions import FUNCTIONS
from tests.flows.driver import T0, Driver, Outcome, Reading, series

DOCS = Path(__file__).parents[2] / "docs"


def example(name):
    return Driver((DOCS / "flows" / f"{name}.yaml").read_text())


def saved(outcomes):
    return [each.values for each in outcomes]


def test_deadband_stores_only_a_change_from_what_it_stored():
    sent = [20, 20.25, 20.4, 20.5, 20.75, 20.25, 20, "fault", 20, 20]
    outcomes = example("deadband").send(series(*({"temperature": each} for each in sent)))
    assert [each["temperature"] for each in saved(outcomes) if each] == [20, 20.5, 20, "fault", 20]
    assert not any(each.error for each in outcomes)


def test_deadband_passes_late_readings_and_other_keys():
    late = Reading({"temperature": 20}, T0 - 1)
    outcomes = example("deadband").send([*series({"temperature": 20}, {"door": True}), late])
    assert saved(outcomes) == [{"temperature": 20}, {"door": True}, {"temperature": 20}]


def test_meter_computes_nothing_for_a_first_or_late_reading_or_a_correction():
    sent = [(0, 100.1), (20, 100.4), (10, 100.2), (20, 100.5), (30, 101), (40, 2), (50, 3)]
    outcomes = example("meter").send([Reading({"energy_kwh": kwh}, T0 + ms) for ms, kwh in sent])
    assert [each["energy_kwh"] for each in saved(outcomes)] == [kwh for _, kwh in sent]
    assert [each.get("consumption_kwh") for each in saved(outcomes)] == [None, 0.3, None, None, 0.6, 2, 1]


@pytest.mark.parametrize(
    ("totals", "used"),
    [
        ([1000, 0, 1020], 20),
        ([18000, 18001, 0, 18002], 2),
        ([100, 110, 3, 8], 18),
        ([100, 0, 0, 3, 8], 8),
        ([100, 99, 101], 1),
        ([0, 0, 5], 5),
        (["starting", 5, 7], 2),
    ],
)
def test_meter_passes_over_zeros_and_counts_on_after_a_reset(totals, used):
    readings = series(*({"energy_kwh": each} for each in totals))
    together, meter = saved(example("meter").send(readings)), example("meter")
    assert together == [meter.send([each])[0].values for each in readings]
    assert sum(each.get("consumption_kwh", 0) for each in together) == used
    assert [each.get("energy_kwh", each.get("energy_kwh_glitch")) for each in together] == totals


def test_a_resend_through_the_meter_is_a_duplicate():
    first, second, third = series({"energy_kwh": 1}, {"energy_kwh": 3}, {"energy_kwh": 7})
    outcomes = example("meter").send([first, second, second, first, third])
    assert [each.saved_as for each in outcomes[2:4]] == ["duplicate", "duplicate"]
    assert outcomes[4].values == {"energy_kwh": 7, "consumption_kwh": 4}


def test_units_are_converted():
    outcomes = example("units").send(series({"temperature_f": 70, "pressure_psi": 30}, {"temperature_c": 5}))
    assert saved(outcomes) == [{"temperature_c": 21.11, "pressure_bar": 2.068}, {"temperature_c": 5}]


def test_debug_keys_are_dropped():
    sent = {"debug_loop": 1, "adc_raw": 2, "heap_free": 3, "debug": "on", "level": 4}
    assert saved(example("drop-debug").send(series(sent))) == [{"debug": "on", "level": 4}]


def test_nested_payloads_are_flattened():
    sent = {"Time": "09:00", "ENERGY": {"Power": 41.7, "Today": {"kWh": 2}}}
    expected = {"Time": "09:00", "ENERGY.Power": 41.7, "ENERGY.Today.kWh": 2}
    assert saved(example("flatten").send(series(sent))) == [expected]


@pytest.mark.parametrize("path", sorted(DOCS.glob("flows/*.yaml")), ids=lambda path: path.stem)
def test_examples_keep_attributes_and_are_in_the_manual(path):
    outcomes = example(path.stem).send([Reading({"firmware": "1.2"}, kind="attributes")])
    assert outcomes == [Outcome("attributes", {"firmware": "1.2"})]
    assert f"(flows/{path.name})" in (DOCS / "flows.md").read_text()


def test_the_manual_has_valid_flows_and_every_function():
    manual = (DOCS / "flows.md").read_text()
    sources = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert flows.DEFAULT_ROOT in sources
    assert all(flows.parse(source).can_store for source in sources)
    assert [name for name in FUNCTIONS if not re.search(f"`{name}[`(]", manual)] == []

"""Random flows on random traffic give what the one-record-at-a-time model gives, in batches of any size."""

import random
from collections import Counter

import pytest

from tests.flows.driver import T0, Driver, Reading
from tests.model import flows as model
from tests.model import writing


def traffic(rng, count):
    """With late readings, corrections, resends, attributes and readings that the store will refuse."""
    devices, readings = rng.choice([1, 3, 10]), []
    for i in range(count):
        if readings and rng.random() < 0.15:
            first = rng.choice(readings[-20:])
            values, ts, device = first.values, first.ts, first.device
        else:
            values, device = writing.random_values(rng), f"dev{rng.randrange(devices)}"
            ts = T0 + i - rng.choice([0, 0, 0, 1, 30])
        kind = "attributes" if rng.random() < 0.1 else "telemetry"
        metadata = rng.choice([{}, {"topic": "on"}, {"other": "x", "topic": "tele/1"}])
        readings.append(Reading(values, ts, device, kind, metadata, storable=ts % 17 > 0))
    return readings


def typed(values):
    return None if values is None else {key: model.identity(value) for key, value in values.items()}


def modelled(steps, readings, capped):
    latest, stored, outcomes = {}, set(), []
    for r in readings:
        identity = r.device, r.ts, frozenset(typed({k: model.normal(v) for k, v in r.values.items()}).items())
        if identity in stored:
            outcomes.append(("duplicate", None, False))
            continue
        known = latest.setdefault(r.device, {})
        result = model.run(
            steps, r.values, kind=r.kind, device=r.device, ts=r.ts, metadata=r.metadata, latest=known.get
        )
        outcomes.append((result.saved_as, typed(result.values), result.failed))
        if result.saved_as == "telemetry" and r.storable:
            stored.add(identity)
            for key, value in result.values.items():
                if key not in capped and (key not in known or r.ts > known[key][0]):
                    known[key] = r.ts, value
    return outcomes


def in_batches(source, readings, size, capped):
    driver = Driver(source, capped)
    return [
        each
        for start in range(0, len(readings), size)
        for each in driver.send(readings[start : start + size])
    ]


def compare(seed):
    rng = random.Random(seed)
    flow, readings, capped = writing.random_flow(seed), traffic(rng, 120), rng.choice([(), (), ("a", "n")])
    whole = in_batches(flow.source, readings, len(readings), capped)
    expected = modelled(flow.steps, readings, capped)
    for reading, found, wanted in zip(readings, whole, expected, strict=True):
        assert (found.saved_as, typed(found.values), found.error is not None) == wanted, (
            flow.source,
            reading,
        )
    size = rng.choice([1, 2, 7, 50])
    part = readings[: 20 * size]
    assert in_batches(flow.source, part, size, capped) == whole[: len(part)], flow.source
    return Counter("failed" if each.error else each.saved_as for each in whole)


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_random_flows_agree_with_the_model(first_seed):
    outcomes = sum(map(compare, range(first_seed, first_seed + 30)), Counter())
    assert set(outcomes) == {"telemetry", "attributes", "duplicate", "failed", None}
    assert outcomes["telemetry"] > outcomes.total() / 4


@pytest.mark.parametrize("seed", range(12))
def test_long_backlogs_through_latest_agree_with_the_model(seed):
    flows = (writing.random_flow(1000 * seed + i) for i in range(1000))
    flow = next(each for each in flows if each.steps[0][0] == "latest")
    readings = traffic(random.Random(seed), 900)
    found = in_batches(flow.source, readings, len(readings), ())
    assert [(o.saved_as, typed(o.values), o.error is not None) for o in found] == modelled(
        flow.steps, readings, ()
    )

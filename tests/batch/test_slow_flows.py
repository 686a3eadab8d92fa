"""An organisation that goes over a batch's budget falls behind alone, and gets the same result late."""

import random

import pytest

from pipeline.batch import forwarding
from pipeline.control.owners import home_of
from pipeline.worker.slow_flows import backlog as backlogs
from tests.batch.simulation import Simulation, stored_records
from tests.model import flows, writing
from tests.model.ledger import key_of
from tests.model.traffic import PLANS, Traffic, message_of, record_of

NOTE = writing.flow_of([("set", {"note": ("literal", "x" * 8000)}), *flows.DEFAULT_STEPS])


def readings(simulation, org, messages, records=1, values=None):
    return [
        message_of(
            "pump",
            [record_of(simulation.now_ms - n * records - at, values or {"a": 1}) for at in range(records)],
            org,
        )
        for n in range(messages)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_any_budgets_portions_and_restarts_give_what_the_model_does(seed, monkeypatch):
    monkeypatch.setattr(forwarding, "_ENVELOPE_BYTES", 2000)
    monkeypatch.setattr(backlogs, "PORTION_BYTES", 20_000)
    rng, traffic, landing = random.Random(seed), Traffic(seed, PLANS, devices=2), {}
    simulation = Simulation(PLANS, {org: writing.random_flow(rng.random()) for org in PLANS}, partitions=2)
    portions = 0
    for _ in range(12):
        for message in traffic.messages(30):
            simulation.send([message], landing.setdefault(key_of(message), rng.randrange(2)))
        at = rng.randrange(2)
        simulation.commit(at, seconds=rng.choice([0, 60]), size_bytes=rng.choice([5000, 1 << 30]))
        for org in list(simulation.checkpoints[at].behind)[: rng.randrange(3)]:
            backlog = simulation.backlog(org, at)
            backlog.portion_weight = rng.choice([1, 50])
            for _ in range(rng.randrange(6)):
                portions += not backlog.finished and bool(
                    simulation.take_turn(org, backlog, rng.choice([0, 60]))
                )
        if rng.random() < 0.3:
            simulation.restart()
    assert portions
    simulation.check()


def test_what_a_flow_would_make_is_counted_before_it_runs():
    simulation = Simulation({"wordy": {}}, {"wordy": NOTE})
    simulation.send(readings(simulation, "wordy", 3, 100) + readings(simulation, "default", 1))
    assert stored_records(simulation.commit(size_bytes=1 << 20)) == 1
    assert list(simulation.checkpoints[0].behind) == ["wordy"]
    assert simulation.store.usage["wordy", "messages"] == 3
    simulation.check()


def test_what_would_be_loaded_for_a_flow_is_counted_before_it_is_loaded():
    simulation = Simulation(
        {"wordy": {}}, {"wordy": writing.flow_of([("latest", {"was": "a"}), *flows.DEFAULT_STEPS])}
    )
    for device in range(20):
        simulation.send(
            [
                message_of(
                    f"d{device}", [record_of(simulation.now_ms - 1, {"a": f"{device}" * 30_000})], "wordy"
                )
            ]
        )
    simulation.commit()
    simulation.restart()
    simulation.send(
        message_of(f"d{device}", [record_of(simulation.now_ms, {"b": 1})], "wordy") for device in range(20)
    )
    simulation.commit(size_bytes=500_000)
    assert list(simulation.checkpoints[0].behind) == ["wordy"]
    assert simulation.context.memory.size_bytes < 10_000
    simulation.check()


def test_a_portion_that_would_pass_its_memory_is_cut_but_never_below_one_message(monkeypatch):
    monkeypatch.setattr(backlogs, "PORTION_BYTES", 500_000)
    simulation = Simulation({"wordy": {}}, {"wordy": NOTE})
    simulation.send(readings(simulation, "wordy", 4, 100))
    simulation.commit(size_bytes=1 << 20)
    backlog, sizes = simulation.backlog("wordy"), []
    while not backlog.finished:
        if decided := simulation.take_turn("wordy", backlog):
            sizes.append(stored_records(decided.decision))
    assert sizes == [100] * 4
    assert simulation.checkpoints[0].behind == {}


def test_a_portion_can_end_within_an_envelope_and_go_on_after_a_restart():
    simulation = Simulation({"wordy": {}}, {"wordy": NOTE}, partitions=2)
    home = home_of(simulation.control.state, "wordy/pump")
    simulation.send(readings(simulation, "wordy", 3), 1 - home)
    simulation.commit(1 - home)
    simulation.commit(home, size_bytes=1)
    backlog = simulation.backlog("wordy", home)
    backlog.portion_weight = 1
    assert simulation.take_turn("wordy", backlog).reached.within == 1
    simulation.restart()
    simulation.check()


def test_the_turns_of_a_portion_ask_the_store_once(monkeypatch):
    simulation, asked = Simulation({"wordy": {}}, {"wordy": NOTE}), []
    simulation.send(readings(simulation, "wordy", 1))
    simulation.commit()
    simulation.send(readings(simulation, "wordy", 1, records=3, values={"b": 2}))
    simulation.commit(size_bytes=1)
    records_at = simulation.store.records_at
    monkeypatch.setattr(simulation.store, "records_at", lambda each: asked.append(each) or records_at(each))
    backlog, turns = simulation.backlog("wordy"), 1
    while not simulation.take_turn("wordy", backlog, seconds=0):
        turns += 1
    assert (len(asked), turns > 1) == (1, True)
    simulation.check()


def test_new_keys_count_as_time():
    simulation = Simulation({"wide": {}})
    values = [{f"k{n}.{at}": 1 for at in range(1000)} for n in range(3)]
    simulation.send([message_of("pump", [record_of(simulation.now_ms, each) for each in values], "wide")])
    simulation.commit(seconds=0)
    backlog, counts = simulation.backlog("wide"), set()
    while not simulation.take_turn("wide", backlog, seconds=0):
        counts.add(len(simulation.control.state.key_ids["wide"]))
    assert counts >= {1000, 2000}
    simulation.check()

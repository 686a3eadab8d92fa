"""A message that lands outside its home is stored and counted once."""

import random

import pytest

from pipeline.batch import forwarding
from pipeline.control.owners import home_of
from pipeline.messages.envelope import open_envelope
from tests.batch.simulation import Simulation
from tests.model.ledger import key_of
from tests.model.traffic import PLANS, Traffic, message_of, record_of


def strays(simulation, count):
    """Messages of one device, sent to the other of two partitions. Returns that and the home."""
    home = home_of(simulation.control.state, "default/pump")
    readings = [message_of("pump", [record_of(simulation.now_ms - n, {"a": n})]) for n in range(count)]
    simulation.send(readings, 1 - home)
    return 1 - home, home


@pytest.mark.parametrize("seed", range(4))
def test_crashes_after_forwarding_lose_and_double_nothing(seed, monkeypatch):
    monkeypatch.setattr(forwarding, "_ENVELOPE_BYTES", 1000)
    rng, traffic, simulation = (
        random.Random(seed),
        Traffic(seed, PLANS, devices=3),
        Simulation(PLANS, partitions=3),
    )
    landing = {}  # A device's messages keep their order only if they take one route.
    for _ in range(25):
        for message in traffic.messages(20):
            simulation.send([message], landing.setdefault(key_of(message), rng.randrange(3)))
        simulation.commit(rng.randrange(3), rng.choice([1, 10, None]), crash=rng.random() < 0.4)
    assert simulation.check().outcomes["duplicate"]


def test_an_envelope_after_a_lost_one_waits_for_both_to_be_sent_again(monkeypatch):
    monkeypatch.setattr(forwarding, "_ENVELOPE_BYTES", 1)
    simulation = Simulation(partitions=2)
    source, home = strays(simulation, 3)
    simulation.commit(source, crash=True)
    del simulation.log[home][1]
    simulation.commit(home)
    assert simulation.store.usage["default", "messages"] == 1
    simulation.check()


def test_a_forwarded_message_keeps_its_first_position():
    simulation = Simulation(partitions=2)
    source, home = strays(simulation, 2)
    simulation.commit(source)
    (envelope,) = map(open_envelope, simulation.log[home])
    assert (envelope.partitions, envelope.offsets) == ([source] * 2, [0, 1])
    assert not simulation.store.usage

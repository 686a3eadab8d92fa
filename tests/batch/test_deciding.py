"""Deciding and admission, against the model that takes one record at a time."""

import random

import numpy as np
import pytest

from pipeline.batch.admission import admit
from pipeline.batch.decoded_batch import Poison, decoded_batch, read_slices
from pipeline.batch.progress import Outdated, progress
from pipeline.batch.senders import senders_of
from pipeline.control import events
from pipeline.control.state import Homes
from tests.batch.simulation import Simulation, stored_records
from tests.model import flows, writing
from tests.model.ledger import encoded
from tests.model.traffic import PLANS, Traffic, message_of, record_of
from tests.support.batches import batch_of, unpacked

ECHO = writing.flow_of([("latest", {"was": "a"}), ("set", {"was": ("latest", "was")}), *flows.DEFAULT_STEPS])


@pytest.mark.parametrize("seed", range(6))
def test_any_batches_and_restarts_give_what_the_model_does(seed):
    rng, traffic = random.Random(seed), Traffic(seed, PLANS, devices=3)
    simulation = Simulation(PLANS, {org: writing.random_flow(rng.random()) for org in PLANS if seed})
    for _ in range(10):
        simulation.send(traffic.messages(rng.choice([1, 5, 150])))
        simulation.commit()
        if rng.random() < 0.5:
            simulation.restart()
    outcomes = simulation.check().outcomes
    assert min(outcomes[each] for each in ("newer", "late", "duplicate")) > 0


def test_a_resend_hides_nothing_from_the_next_record_at_its_timestamp():
    simulation = Simulation()
    for sent in ([{"a": 1, "b": 2}], [{"a": 1, "b": 2}, {"a": 1}, {"b": 3}, {"b": 2}, {"a": 1, "b": 2.5}]):
        simulation.send([message_of("pump", [record_of(simulation.now_ms, values) for values in sent])])
        simulation.commit()
    outcomes = simulation.check().outcomes
    assert (outcomes["duplicate"], outcomes["held already"], outcomes["raw"]) == (1, 1, 4)


def test_a_late_reading_after_a_restart_does_not_pass_for_the_latest_value():
    """The first flow reads no latest value, so the stored one is not loaded until after the late reading."""
    simulation = Simulation()
    for ms, value in ((0, 1), (-10, 2)):
        simulation.restart()
        simulation.send([message_of("pump", [record_of(simulation.now_ms + ms, {"a": value})])])
        simulation.commit()
    simulation.change(events.SaveFlow("default", "root", ECHO.source), 0)
    simulation.send([message_of("pump", [record_of(simulation.now_ms + 1, {})])])
    simulation.commit()
    ((_, _, values),) = simulation.store.readings["default", "pump", 0, simulation.now_ms + 1]
    assert list(values.values()) == [(1.0, "")]


def test_a_restart_loads_only_the_series_that_a_flow_reads():
    simulation = Simulation(flows={"default": ECHO})
    wide = record_of(simulation.now_ms - 1, {"a": 1} | {f"k{n}": "x" * 400 for n in range(1000)})
    simulation.send([message_of("pump", [wide])])
    simulation.commit()
    simulation.restart()
    simulation.send([message_of("pump", [record_of(simulation.now_ms, {"b": 1})])])
    simulation.check()
    assert simulation.context.memory.size_bytes < 1000


def test_admission_sorts_each_message():
    simulation = Simulation(partitions=2)
    now = simulation.now_ms
    names = [f"d{n}" for n in range(20)]
    simulation.send(message_of(name, []) for name in names)
    here, there = (decoded_batch(simulation.fetch(at, 0)).messages["device"].to_pylist() for at in (0, 1))
    simulation.change(events.DeleteDevice("default", here[1]), now)
    good, bad = record_of(now, {"a": 1}), record_of(5, {"a": 1})
    cases = [  # The message; whether it is forwarded and accepted; its records that go on; its refusals.
        (message_of(here[0], [good, bad, good]), False, True, [0, 2], [(1, "timestamp_too_small")]),
        (message_of(here[0], [bad]), False, False, [], [(0, "timestamp_too_small")]),
        (message_of(here[0], []), False, True, [], []),
        (message_of(here[1], [good, bad]), False, True, [], []),
        (message_of(there[0], [good, bad]), True, False, [], []),
        (message_of("", [good]), False, False, [], [(-1, "invalid")]),
        (b"not Avro", False, False, [], [(-1, "undecodable")]),
    ]
    start = len(simulation.log[0])
    simulation.send([case[0] for case in cases], partition=0)
    batch = decoded_batch(simulation.fetch(0, start))
    admitted = admit(batch, senders_of(batch.messages, simulation.control.state), np.ones(len(batch), bool))
    for row, (_, *expected) in enumerate(cases):
        records = admitted.records.index[admitted.records.message == row].tolist()
        refused = [(each.record, each.reason) for each in admitted.refused if each.message == row][:1]
        assert [admitted.away[row], admitted.accepted[row], records, refused] == expected, row


def test_a_hold_stops_a_batch_at_its_offset_and_a_jump_is_noticed():
    simulation = Simulation()
    simulation.send([message_of("pump", [])] * 5)
    due, reached = progress(simulation.fetch(0, 0), simulation.checkpoints, Homes(1, hold=7, offsets={0: 2}))
    assert (due.tolist(), reached[0].offset) == ([True, True, False, False, False], 2)
    assert progress(simulation.fetch(0, 0), simulation.checkpoints, Homes(1, hold=7))[1] == {}
    with pytest.raises(Outdated):
        progress(simulation.fetch(0, 1), simulation.checkpoints, Homes(1))


def test_a_fetch_with_too_many_records_is_cut_between_slices():
    value = encoded(message_of("pump", [record_of(1 << 40, {})] * 10_000))
    batch = batch_of(*[value] * 11, appended_ms=1 << 40)
    slices = list(unpacked(b"".join(base.to_bytes(8) + batch[8:] for base in range(0, 66, 11))))
    read, fitting_bytes = read_slices(slices)
    assert (len(slices), read.spans, len(read)) == (6, [piece.span for piece in slices[:3]], 33)
    assert len(read.valid.records) == 330_000
    assert 2 * len(batch) < fitting_bytes < 3 * len(batch)


@pytest.mark.parametrize(("decodes", "device"), [(True, "bad"), (False, "")])
def test_a_poison_message_is_refused_whole_and_alone(decodes, device):
    simulation = Simulation()
    simulation.send(message_of(name, [record_of(simulation.now_ms, {"a": 1})]) for name in ("a", "bad", "c"))
    batch = decoded_batch(simulation.fetch(0, 0), None, {1: Poison("it crashed", decodes)})
    assert batch.valid.records.message.tolist() == [0, 2]
    assert batch.undecodable == [(1, -1, "worker_crash", "it crashed")]
    assert batch.messages["device"][1].as_py() == device


def test_only_the_first_copy_in_a_batch_is_stored():
    simulation = Simulation()
    simulation.send([message_of("pump", [record_of(simulation.now_ms, {"a": 1})] * 2)] * 2)
    assert stored_records(simulation.commit()) == 1

"""Each record gets the flow of its arrival, although memory holds only what is in force."""

import random

import numpy as np
import pyarrow as pa
import pytest

from pipeline.batch.flow_choice import flows_of
from pipeline.batch.senders import senders_of
from pipeline.control import events, flow_versions
from pipeline.control.decisions import decide
from pipeline.control.state import ControlState
from pipeline.flows import DEFAULT_ROOT
from pipeline.store.control_records import ControlRecord, load_control_records, save_control_records
from tests.support.deployment import Deployment

T0 = 1_790_000_000_000
DEVICES, NAMES = ["a", "b", "c"], ["root", "pumps", "meters"]


@pytest.fixture(scope="module")
def store(kafka_server, clickhouse_server, tmp_path_factory):
    with Deployment(kafka_server, clickhouse_server, tmp_path_factory.mktemp("choice")) as deployment:
        yield deployment.store


def decided(store, log):
    """Follow a log of times and events, as a process does."""
    state, records = ControlState.of(load_control_records(store)), []
    for at_ms, event in log:
        for record in decide(state, event, state.sequence + 1, at_ms):
            state.apply(record)
            records.append(record)
    save_control_records(store, records)
    return state


def expected_source(log, org, device, arrival_ms):
    applied = [at for at, event in log if event == events.ApplyFlowsToBacklog(org)]
    sources, profile = {}, ""
    for at_ms, event in log:
        if event.org != org or not (at_ms < arrival_ms or (applied and at_ms <= applied[-1])):
            continue
        if isinstance(event, events.SaveFlow):
            sources[event.name] = event.source
        elif getattr(event, "device", None) == device:
            profile = getattr(event, "profile", "")
    return sources.get(profile) or sources.get("root") or DEFAULT_ROOT


def chosen_sources(store, state, messages):
    orgs, devices, arrivals_ms = zip(*messages, strict=True)
    senders = senders_of(pa.record_batch({"org": orgs, "device": devices}), state)
    places, sources = flows_of(store, state, senders, senders.of_message, np.array(arrivals_ms))
    texts = list(sources)
    return [texts[place] for place in places]


@pytest.mark.parametrize("seed", range(6))
def test_every_arrival_gets_the_version_that_was_in_force(store, seed):
    rng, orgs = random.Random(seed), [f"one{seed}", f"two{seed}"]
    log, at_ms = [(T0, events.CreateOrg(events.Org(org))) for org in orgs], T0
    for number in range([6, 40, 400][seed % 3]):
        org, device, at_ms = rng.choice(orgs), rng.choice(DEVICES), at_ms + rng.choice([0, 1, 2])
        choices = {
            events.SaveFlow(org, rng.choice(NAMES), f"text {number}"): 10,
            events.SaveFlow(org, rng.choice(NAMES), ""): 4,
            events.SetProfile(org, device, rng.choice(["", "pumps", "meters"])): 8,
            events.DeleteDevice(org, device): 1,
            events.ApplyFlowsToBacklog(org): seed % 2 * (number < 20),
        }
        log.append((at_ms, rng.choices(list(choices), list(choices.values()))[0]))
    following, restarted = decided(store, log), ControlState.of(load_control_records(store))
    assert following == restarted

    for first_ms in (T0, rng.randint(T0, at_ms), at_ms, at_ms + 1):
        messages = [(o, d, ms) for o in orgs for d in DEVICES for ms in range(first_ms, at_ms + 2)]
        assert chosen_sources(store, restarted, messages) == [expected_source(log, *x) for x in messages]


def test_memory_holds_only_what_is_in_force(store):
    log = [events.CreateOrg(events.Org("busy"))]
    for number in range(300):
        log += [
            events.SaveFlow("busy", "root", f"text {number}"),
            events.SetProfile("busy", f"d{number}", "p"),
        ]
        log += [events.SaveFlow("busy", f"p{number}", text) for text in ("text", "")]
        log += [events.SetProfile("busy", f"d{number}", "")]
    state = decided(store, [(T0, event) for event in log])
    assert {name: flow.value for name, flow in state.flows["busy"].items()} == {"root": "text 299"}
    assert not [key for key in state.profiles if key.startswith("busy/")]
    loaded = [record.kind for record in load_control_records(store) if record.org == "busy"]
    assert sorted(loaded) == ["flow", "flow", "org", "profile"]
    assert chosen_sources(None, state, [("busy", "d1", T0 + 1)]) == ["text 299"]  # It needs no store.


def test_versions_that_the_first_release_numbered_keep_their_numbers(store):
    sequence = decided(store, [(T0, events.CreateOrg(events.Org("old")))]).sequence
    released = [
        ControlRecord("flow", "old", "p", n, text, sequence + n, T0 + n) for n, text in [(1, "a"), (2, "")]
    ]
    save_control_records(store, released)
    save_control_records(store, released[:1])
    decided(store, [(T0 + 3, events.SaveFlow("old", "p", "b"))])
    listed = flow_versions.versions(store, "old", "p", 0, 10)
    assert [(each.version, each.deleted) for each in listed] == [(1, False), (2, True), (3, False)]
    assert [flow_versions.source_of_version(store, "old", "p", number) for number in (1, 3)] == ["a", "b"]

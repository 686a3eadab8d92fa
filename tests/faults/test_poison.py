"""A message that kills workers becomes a dead letter, and nothing else ever does."""

import json

import pytest

from pipeline.clock import now_ms
from pipeline.control.events import CreateOrg, Org, SaveFlow
from tests.forgetting.support import count
from tests.model.ledger import Ledger
from tests.model.traffic import message_of, record_of
from tests.support.deployment import Deployment, eventually


@pytest.fixture
def single(kafka_server, clickhouse_server, tmp_path):
    settings = {"partitions": 1, "session_seconds": 2, "data": tmp_path}
    with Deployment(kafka_server, clickhouse_server, tmp_path, **settings) as deployment:
        yield deployment


def send(deployment, special, org="default"):
    """Twenty messages, of which some have another key."""
    start = now_ms()
    Ledger(deployment).send(
        message_of(f"d{n}", [record_of(start + n, {special.get(n, "fine"): 1})], org) for n in range(20)
    )


def live_or_die(deployment, until=None):
    """Start a worker. Returns it, once it has died or the condition holds."""
    worker = deployment.start_worker(module="tests.faults.poisoner", wait=False)
    eventually(lambda: worker.process.poll() is not None or (until or deployment.drained)(), 120)
    return worker


def deaths_until_drained(deployment):
    deaths = 0
    while (worker := live_or_die(deployment)).process.poll() is not None:
        deaths += 1
        assert deaths < 6, worker.log
    return deaths, worker


def letters(deployment):
    return deployment.rows("SELECT offset, device, reason, detail FROM dead_letters ORDER BY offset")


@pytest.mark.parametrize(
    ("key", "device", "cause"),
    [("crash in the decoder", "", "ended with status -11"), ("memory", "d7", "over 1,800 MiB of memory")],
)
def test_the_message_is_isolated_and_its_neighbours_are_stored(single, key, device, cause):
    send(single, {7: key})
    deaths, worker = deaths_until_drained(single)
    (letter,) = letters(single)
    assert (deaths, letter["offset"], letter["device"], letter["reason"]) == (2, 7, device, "worker_crash")
    assert cause in letter["detail"]
    assert "offset 7 of partition 0 kills workers" in worker.log
    assert worker.metric("tidemark_dead_letters_total", reason="worker_crash") == 1
    assert count(single, "messages") == 19


def test_several_are_isolated_without_further_deaths_and_can_be_replayed_once_the_bug_is_mended(single):
    send(single, {3: "bug", 4: "bug", 15: "bug"})
    deaths, worker = deaths_until_drained(single)
    assert (deaths, [letter["offset"] for letter in letters(single)]) == (2, [3, 4, 15])
    assert count(single, "messages") == 17
    worker.stop()
    single.start_worker()
    assert single.run("dead-letters", "replay").returncode == 0
    single.drain()
    assert (letters(single), count(single, "messages")) == ([], 20)


def test_a_message_behind_a_slow_flow_is_isolated_too(single):
    single.control.submit(CreateOrg(Org("slow")))
    single.control.submit(SaveFlow("slow", "root", json.dumps({"steps": ["flatten", "save_telemetry"]})))
    send(single, {9: "bug"}, "slow")
    single.variables["flow_seconds"] = 1e-9
    _, worker = deaths_until_drained(single)
    assert "the backlog of slow" in worker.log
    assert [(letter["offset"], letter["reason"]) for letter in letters(single)] == [(9, "worker_crash")]
    assert count(single, "messages") == 19


def test_messages_that_kill_only_together_are_stored_apart(single):
    send(single, {2: "one half", 17: "other half"})
    assert deaths_until_drained(single)[0] == 2
    assert (letters(single), count(single, "messages")) == ([], 20)


def test_plain_kills_at_one_message_never_make_it_a_dead_letter(single):
    Ledger(single).send([message_of("pump", [record_of(now_ms(), {"plain kill": 1})])])
    assert [live_or_die(single).process.poll() for _ in range(4)] == [-9] * 4
    (single.folder / "spared").touch()
    assert "child process" in live_or_die(single).log
    assert (letters(single), count(single, "messages")) == ([], 1)


def test_a_bug_that_strikes_every_message_refuses_none(single):
    (single.folder / "bug in everything").touch()
    send(single, {})
    assert [live_or_die(single).process.poll() for _ in range(2)] == [1, 1]
    live_or_die(single, lambda: "fails even on an ordinary reading" in single.services[-1].log)
    assert letters(single) == []
    (single.folder / "bug in everything").unlink()
    single.drain()
    assert (letters(single), count(single, "messages")) == ([], 20)

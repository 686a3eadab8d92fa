"""Devices and keys that several workers meet at once."""

import signal
import time

import pytest
from confluent_kafka.admin import NewPartitions

from pipeline.control.events import CreateOrg, Org
from pipeline.store.sql.devices import latest_values
from pipeline.store.sql.state import WITH
from tests.faults.load import ForwardingLedger, Load
from tests.faults.rig import soon
from tests.model import store
from tests.model.traffic import message_of, record_of

pytestmark = pytest.mark.timeout(900)

_LAST_HOME = f"{WITH} SELECT max(partition) AS home FROM ({latest_values()})"


def test_partitions_are_added_and_homes_spread_under_load(rig):
    rig.add_worker()
    rig.add_worker()
    with Load(rig, seed=13) as load:
        rig.catch_up()
        rig.admin.create_partitions([NewPartitions(rig.topic(), 7)])[rig.topic()].result()
        ledger = load.ledger
        soon(lambda: any(entry.arrival.partition > 3 for entry in ledger.entries), "the new partitions' use")
        rig.catch_up()
        assert rig.rows(_LAST_HOME) == [{"home": 3}]
        spread = rig.run("spread")
        assert "7 home partitions" in spread.stdout, spread.stderr
        soon(lambda: rig.rows(_LAST_HOME)[0]["home"] > 3, "the new homes' use")
        rig.catch_up()
    ledger.check()


def test_two_workers_race_for_the_last_key_ids(rig):
    ledger = ForwardingLedger(rig, {"few": {"max_keys": 15}})
    rig.add_worker(session_seconds=60)
    rig.add_worker(session_seconds=60)
    soon(lambda: len(rig.owners()) == 2, "both workers to own partitions")
    # The first is held once it has found room for its keys, so the second finds the same room.
    struck, now_ms = rig.order("asking for keys", "SIGSTOP"), time.time_ns() // 10**6
    records = [[record_of(now_ms, {"shared": 1, f"own-{number}": number})] for number in range(40)]
    ledger.send(message_of(f"pump-{number}", each, "few") for number, each in enumerate(records))
    held, batch = struck()
    soon(lambda: rig.rows("SELECT 1 FROM keys"), "the other worker to take ids")
    held.process.send_signal(signal.SIGCONT)
    rig.expect("committed", epoch=batch["epoch"])
    assert ledger.check().outcomes["past the cap"] == 40 - 14


def test_a_message_is_not_lost_when_its_organisation_appears_during_a_replay(rig):
    """Its neighbours are forwarded before the crash. Its home must not take it for one of them after."""
    ledger, now_ms = ForwardingLedger(rig), time.time_ns() // 10**6
    senders = [(org, f"pump-{number}") for org in ("late", "default") for number in range(12)]
    messages = [message_of(device, [record_of(now_ms, {"a": 1})], org) for org, device in senders]
    ledger.send(messages, key=lambda _: "one partition")
    struck = rig.order("forwarded", "SIGKILL")
    rig.add_worker()
    victim, batch = struck()
    rig.end(victim)
    rig.control.submit(CreateOrg(Org("late")))
    ledger.orgs["late"] = store.Org()
    rig.add_worker()
    rig.expect_replay(batch)
    assert ledger.check().outcomes["raw"] == 24

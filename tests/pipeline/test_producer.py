import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from pipeline import Producer
from pipeline.control.events import CreateOrg, Org
from pipeline.errors import Refused, Unavailable
from pipeline.local.ports import free_port
from tests.support.deployment import eventually


def test_values_keep_their_types(stack):
    values = {"serial": "007", "on": True, "n": 21, "np": np.float32(0.5), "id": 2**63 + 1, "doc": {"a": [1]}}
    when = datetime.now(UTC).replace(microsecond=123_000) - timedelta(hours=1)
    with stack.producer() as producer:
        producer.send("hall/3", values | {"none": None, "nan": float("nan")}, ts=when)
    stack.drain()
    rows = stack.rows(
        "SELECT key, toUnixTimestamp64Milli(ts) AS ms, number, json FROM latest WHERE device = 'hall/3'"
    )
    assert {row["key"]: json.loads(row["json"]) for row in rows} == values
    assert {row["key"]: row["number"] for row in rows if row["number"] is not None} == {"n": 21, "np": 0.5}
    assert {row["ms"] for row in rows} == {round(when.timestamp() * 1000)}
    eventually(lambda: stack.worker.metric("tidemark_skipped_values_total") == 2)


def test_equal_readings_without_a_timestamp_stay_apart_and_go_straight_home(stack):
    with stack.producer() as producer:
        for number in range(1000):
            producer.send(f"door-{number % 20}", {"open": 1})
    stack.drain()
    assert stack.rows("SELECT count() AS n FROM messages WHERE device LIKE 'door-%'") == [{"n": 1000}]
    assert stack.worker.metric("tidemark_forwarded_messages_total") == 0


def test_flush_raises_when_kafka_is_away(stack):
    producer = Producer(f"127.0.0.1:{free_port()}", timeout=0.5, settings=stack.settings)
    producer.send("d", {"v": 1})
    with pytest.raises(Unavailable, match=r"1 message\(s\) did not reach"):
        producer.flush()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("d", {"v": object()}), "key 'v'"),
        (("d", {1: 1.0}), "must be Unicode text"),
        (("d", {"v": 1}, datetime.fromisoformat("2026-01-01")), "no time zone"),
        (("d", {"v": "x" * 2**20}), "limit"),
    ],
)
def test_send_refuses_what_cannot_be_a_message(stack, arguments, cause):
    with pytest.raises(Refused, match=cause):
        stack.producer().send(*arguments)


def test_the_simulated_fleet_resends_and_runs_late(stack):
    stack.control.submit(CreateOrg(Org("fleet")))
    duplicates = stack.worker.metric("tidemark_duplicates_total")
    result = stack.run(
        "simulate", "--org", "fleet", "--devices", 50, "--rate", 3000, "--seconds", 1, "--resends", 0.1
    )
    stack.drain()
    sent = int(result.stdout.split()[1].replace(",", ""))
    answer = stack.run("sql", "SELECT messages, data_points FROM usage WHERE org = 'fleet'", "--json")
    (usage,) = json.loads(answer.stdout)
    resent = sent - usage["data_points"] / 9
    assert (usage["messages"], 0.05 < resent / sent < 0.15) == (sent, True)
    eventually(lambda: stack.worker.metric("tidemark_duplicates_total") == duplicates + resent)

"""The real pipeline and a model that takes one record at a time must agree in every view."""

import random
import time

import pytest

from tests.model import views, writing
from tests.model.ledger import Ledger
from tests.model.traffic import PLANS, Traffic, message_of, record_of
from tests.support.deployment import Deployment

EVERY_OUTCOME = {
    *("newer", "late", "correction", "duplicate", "attributes", "raw", "older than raw", "past the cap"),
    *("undecodable", "unknown_org", "invalid", "too_large", "future_timestamp", "timestamp_too_small"),
    *("too_old", "held already"),
}


def batches_of(worker):
    return worker.metric("tidemark_insert_duration_seconds_count")


def test_a_backlog_taken_whole(deployment):
    ledger = Ledger(deployment, PLANS)
    ledger.send(Traffic(1, PLANS).messages(4000))
    deployment.start_worker()
    assert set(+ledger.check_through_compaction().outcomes) == EVERY_OUTCOME


def test_batches_of_every_size_across_restarts(deployment):
    ledger, traffic = Ledger(deployment, PLANS), Traffic(2, PLANS, devices=2)
    for batch_messages, sizes in ((1, [1, 1, 2, 3, 9]), (40, [300, 1, 30]), (50_000, [1, 5, 800, 2])):
        worker = deployment.start_worker(batch_messages=batch_messages)
        for size in sizes:
            ledger.send(traffic.messages(size))
            deployment.drain()
        ledger.check()
        deployment.compact(everything=batch_messages == 40)
        ledger.check()
        assert batches_of(worker) >= len(sizes) - 1
        assert worker.stop() == 0


def test_the_first_keys_to_arrive_get_the_last_ids(kafka_server, clickhouse_server, tmp_path):
    plans = {f"cap-{cap}": {"max_keys": cap} for cap in (1, 7, 20)}
    with Deployment(kafka_server, clickhouse_server, tmp_path, partitions=1) as deployment:
        ledger = Ledger(deployment, plans)
        for count in range(1, 30):
            ledger.send(Traffic(count, plans, keys=[f"k{count}", f"k{count // 2}"]).messages(20))
        deployment.start_worker(batch_messages=100)
        for org in map(ledger.check().orgs.get, plans):
            refused = [first for key, first in org.wanted_keys.items() if key not in org.keys]
            assert max(map(org.wanted_keys.get, org.keys)) <= min(refused)


@pytest.mark.parametrize(
    ("seed", "settings"),
    [(3, {}), (6, {"batch_messages": 300}), (5, {"batch_messages": 300, "flow_seconds": 0.002})],
)
def test_random_flows_that_change_within_a_backlog(deployment, seed, settings):
    rng = random.Random(seed)
    plans = PLANS | {f"org-{number}": {} for number in range(3)}
    ledger, traffic = Ledger(deployment, plans), Traffic(seed, plans, devices=3)
    for org in plans:
        ledger.save_flow(org, "root", writing.random_flow(rng.random()))
    for _ in range(12):
        ledger.send(traffic.messages(250))
        org, device = rng.choice(traffic.devices)
        name = rng.choice(["root", "boiler", "boiler"])
        ledger.save_flow(org, name, writing.random_flow(rng.random()) if rng.random() < 0.8 else None)
        ledger.set_profile(org, device, rng.choice(["boiler", "boiler", "without a flow", ""]))
    worker = deployment.start_worker(**settings)
    assert set(+ledger.check().outcomes) == EVERY_OUTCOME | {"flow_error", "not saved"}
    assert "going on without" in worker.log or "flow_seconds" not in settings


def test_the_comparison_looks_at_every_view(deployment):
    ledger = Ledger(deployment)
    ledger.send(Traffic(5).messages(300))
    deployment.start_worker()
    ledger.check()
    ledger.entries = [entry._replace(message=b"") for entry in ledger.entries]
    model = ledger.model()
    found = views.differences(model, deployment.store, deployment.settings)
    assert found.keys() >= views.expected_views(model, 0, deployment.settings).keys()


def test_a_record_without_values_is_no_duplicate_of_others_at_its_timestamp(deployment):
    """Its fingerprint is 0, and a flow can give it something to store."""
    ledger, now_ms = Ledger(deployment), time.time_ns() // 10**6
    steps = [("set", {"seen": ("literal", 1)}), ("save_telemetry",)]
    ledger.save_flow("default", "root", writing.flow_of(steps))
    deployment.start_worker()
    for values in ({"a": 1}, {}, {}):
        ledger.send([message_of("pump", [record_of(now_ms, values)])])
        model = ledger.check()
    assert (model.outcomes["raw"], model.outcomes["duplicate"]) == (2, 1)

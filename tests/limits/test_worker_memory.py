"""Whatever one organisation may legally send, a worker stores it within 2 GB, its tables included."""

import os

import pytest

from pipeline.broker.config import MAX_VALUE_BYTES
from pipeline.broker.reader import Reader
from pipeline.broker.topics import DEAD_LETTERS
from pipeline.clock import now_ms
from tests.forgetting.support import count, served
from tests.limits import cases
from tests.limits.memory_cap import memory_cap
from tests.model.ledger import encoded
from tests.model.traffic import message_of, record_of
from tests.support.api import client_of, ok
from tests.support.deployment import eventually

pytestmark = pytest.mark.timeout(600)


def drain_under_the_cap(deployment, **settings):
    worker = deployment.start_worker(wait=False, **settings)
    with memory_cap(worker.process.pid):
        eventually(worker.ready)
        with deployment.producer() as producer:
            producer.send("neighbour", {"a": 1})
        eventually(lambda: worker.ready() and count(deployment, "latest", "device = 'neighbour'"))
        eventually(lambda: worker.ready() and deployment.drained(), 500)
    return worker


@pytest.mark.parametrize("case", cases.CASES)
def test_input_that_once_stopped_workers(deployment, case):
    records = case(deployment)
    drain_under_the_cap(deployment)
    assert count(deployment, "messages", f"org = '{cases.ORG}'") == records


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 2))))
def test_generated_input_at_the_limits(deployment, seed):
    sent = {f"org-{n}": cases.generated(deployment, f"{seed}/{n}", f"org-{n}") for n in range(4)}
    drain_under_the_cap(deployment)
    for org, records in sent.items():
        refused = deployment.rows(
            f"SELECT reason, length(records) AS n FROM dead_letters WHERE org = '{org}'"
        )
        assert {row["reason"] for row in refused} <= {"flow_error"}
        assert count(deployment, "messages", f"org = '{org}'") + sum(row["n"] for row in refused) == records


def test_a_value_of_900_megabytes_is_a_dead_letter_that_names_its_size(deployment):
    good = encoded(message_of(cases.DEVICE, [record_of(now_ms(), {"a": 1})], cases.ORG))
    cases.create(deployment)
    cases.send(deployment, [good, bytes(900 << 20), good], **cases.ONE_RECORD_BATCH)
    drain_under_the_cap(deployment)
    (letter,) = deployment.rows("SELECT reason, detail, offset FROM dead_letters")
    assert (letter["reason"], letter["offset"]) == ("too_large", 1)
    assert "943,718,400 bytes" in letter["detail"]
    (message,) = Reader(deployment.settings, DEAD_LETTERS).read(0, 1)
    assert (len(message.value()), dict(message.headers())["bytes"]) == (MAX_VALUE_BYTES, b"943718400")
    assert deployment.rows("SELECT messages FROM usage WHERE org = 'heavy'") == [{"messages": 2}]


def test_full_tables_drop_the_largest_organisation_and_the_database_answers_for_it(deployment):
    cases.create(deployment)
    worker, now = deployment.start_worker(table_megabytes=1), now_ms()
    deployment.send([("small", now, {"a": 1})])
    deployment.send([(f"d{n}", now, {"text": f"{n:060000}"}) for n in range(30)], cases.ORG)
    assert worker.metric("tidemark_table_evictions_total") >= 1
    assert worker.metric("tidemark_table_bytes") <= 1 << 20
    assert served(deployment, "small") == ({"a": [(now, 1)]}, "memory")
    assert served(deployment, "d0", cases.ORG)[0] == {"text": [(now, "0" * 60_000)]}
    deployment.send([("d0", now, {"text": "0" * 60_000})], cases.ORG)
    assert count(deployment, "messages", "device = 'd0'") == 1


def test_one_key_of_a_device_with_very_large_windows_costs_only_that_key(deployment):
    cases.create(deployment)
    start = now_ms()
    messages = (
        encoded(
            message_of(
                cases.DEVICE,
                [
                    record_of(
                        start + ms, {f"k{n}": f"{n}.{ms}".ljust(60_000) for n in range(first, first + 16)}
                    )
                ],
                cases.ORG,
            )
        )
        for ms in range(30)
        for first in range(0, 320, 16)
    )
    cases.send(deployment, messages, compression_type="zstd")
    worker, server = drain_under_the_cap(deployment), deployment.start_api()
    path = f"/orgs/{cases.ORG}/devices/{cases.DEVICE}/recent"
    expected = {"k0": [{"ts": start + ms, "value": f"0.{ms}".ljust(60_000)} for ms in range(30)]}
    with client_of(server, deployment.variables["api_key"]) as api, memory_cap(server.process.pid, 500 << 20):
        for source in ("memory", "database"):
            answer = api.get(path, params={"key": "k0"})
            assert (ok(answer), answer.headers["Tidemark-Source"]) == (expected, source)
            assert "name fewer keys" in ok(api.get(path), 400)["error"]["message"]
            worker.stop()
            worker = deployment.start_worker()
        assert worker.metric("tidemark_table_bytes") < 1 << 20

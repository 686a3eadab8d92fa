"""Faults of ClickHouse, Kafka and the way to them. Each needs a rig under load, and proves that it struck."""

import time

import httpx

from tests.faults.rig import PROXY_TIMEOUT_SECONDS, soon
from tests.faults.tables import end_stall, is_stalled, refusing, stall
from tests.model.ledger import encoded, key_of
from tests.model.traffic import message_of, record_of

WRITES = {"batch": "INSERT INTO head", "control records": "INSERT INTO control_records"}


def kill_clickhouse_within_an_insert(rig):
    """Nothing of the batch is left."""
    stall(rig, "head", seconds=5)
    soon(lambda: is_stalled(rig, "head"), "a stalled insert")
    mark = rig.mark()
    rig.clickhouse.kill()
    rig.clickhouse.restart()
    soon(lambda: end_stall(rig, "head") or True, "ClickHouse")
    assert not rig.has_stored(rig.expect("insert failed", mark))


def restart_clickhouse(rig, *, gently):
    said = rig.times_said("waiting: ClickHouse")
    rig.clickhouse.stop() if gently else rig.clickhouse.kill()
    soon(lambda: rig.times_said("waiting: ClickHouse") > said, "a worker to miss ClickHouse")
    rig.clickhouse.restart()


def take_clickhouse_away(rig, ledger, seconds):
    """Meanwhile 400 MB pile up in Kafka. Returns the workers' peak memory and its largest rise, in bytes."""
    workers = soon(rig.owners, "an owner")
    before = peaks = [worker.metric("process_resident_memory_bytes") for worker in workers]
    rig.clickhouse.kill()
    back_at, padding = time.monotonic() + seconds, {"padding": "x" * 200_000}
    records = ([record_of(time.time_ns() // 10**6, {"a": number})] for number in range(2000))
    backlog = (message_of(f"bulky-{at % 8}", each, metadata=padding) for at, each in enumerate(records))
    ledger.send(backlog, producer=ledger.new_producer(compression_type="lz4"))
    soon(lambda: any(map(_blames_clickhouse, workers)), "a worker to say why it waits")
    while True:
        now = [worker.metric("process_resident_memory_bytes") for worker in workers]
        peaks = list(map(max, peaks, now))
        assert all(httpx.get(f"{worker.url}/healthz", timeout=30).is_success for worker in workers)
        if time.monotonic() > back_at:
            break
        time.sleep(0.5)
    rig.clickhouse.restart()
    rise = max(peak - start for peak, start in zip(peaks, before, strict=True))
    assert rise < 100e6
    return max(peaks), rise


def refuse_batches(rig, refusal):
    with refusing(rig, refusal, "head"):
        soon(lambda: any(map(_blames_clickhouse, rig.owners())), "a worker to say why it waits")


def lose_answer(rig, write):
    """The write succeeds, and its connection is reset."""
    said, trap = rig.times_said("waiting: ClickHouse"), rig.proxy.set_trap(WRITES[write])
    trap.released.set()
    soon(lambda: trap.status, f"a {write} write")
    soon(lambda: rig.times_said("waiting: ClickHouse") > said, "the worker to notice")


def deliver_late(rig, write):
    """The write times out on its way, and reaches ClickHouse once the worker has moved on."""
    said, trap = rig.times_said("timed out"), rig.proxy.set_trap(WRITES[write], late=True)
    soon(trap.sprung.is_set, f"a {write} write")
    soon(lambda: rig.times_said("timed out") > said, "the write to time out")
    rig.catch_up()
    trap.released.set()
    soon(lambda: trap.status, "ClickHouse to answer")
    if write == "batch":  # A second copy of a control record replaces the first.
        assert b"another worker owns the partitions" in trap.answer


def outlast_the_timeout(rig):
    """An insert is still running in ClickHouse when its sender gives up, and then completes."""
    mark = rig.mark()
    stall(rig, "head", PROXY_TIMEOUT_SECONDS + 3)
    soon(lambda: is_stalled(rig, "head"), "a stalled insert")
    end_stall(rig, "head")

    def completed():
        failed = rig.events("insert failed", mark)
        return any("timed out" in each["error"] and rig.has_stored(each) for each in failed)

    soon(completed, "an insert to time out, and to be stored all the same")


def kill_kafka(rig):
    said = rig.times_said("waiting: Kafka")
    rig.kafka.kill()
    soon(lambda: rig.times_said("waiting: Kafka") > said, "a worker to miss Kafka")
    rig.kafka.restart()


def abort_and_commit(rig, ledger, traffic):
    """Two transactions, side by side in the log. Only the one that commits enters the ledger."""
    kept, aborted = (ledger.new_producer(transactional_id=f"{rig.topic()}-{name}") for name in ("a", "b"))
    for producer in kept, aborted:
        producer.init_transactions(120)
        producer.begin_transaction()
    for _ in range(3):
        ledger.send(traffic.messages(20), producer=kept)
        for message in traffic.messages(20):
            aborted.produce(rig.topic(), encoded(message), key_of(message))
        assert aborted.flush(120) == 0
    aborted.abort_transaction(120)
    kept.commit_transaction(120)
    aborted.begin_transaction()  # What an aborted producer commits afterwards counts.
    ledger.send(traffic.messages(20), producer=aborted)
    aborted.commit_transaction(120)


def _blames_clickhouse(worker):
    answer = httpx.get(f"{worker.url}/readyz", timeout=30)
    return answer.status_code == 503 and "ClickHouse" in answer.text

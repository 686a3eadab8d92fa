"""Faults of ClickHouse, Kafka and the way to them. Each needs a rig under load, and proves that it struck."""

import time

import httpx

from tests.faults.rig import PROXY_TIMEOUT_SECONDS, soon
from tests.model.ledger import encoded, key_of
from tests.model.traffic import message_of, record_of

COUNTING_TABLES = ["raw", "minutes", "hours", "days", "usage_counts"]
STALLING_TABLES = ["minutes", "hours", "days", "usage_counts"]
WRITES = {
    "journal": "INSERT INTO journal",
    "spread": "INSERT INTO ingest",
    "checkpoint": "INSERT INTO checkpoints",
    "forget": "ALTER TABLE journal DROP",
    "facts": "INSERT INTO control_records",
}
REFUSALS = {
    "too many parts": ("parts_to_throw_insert", 0, "Too many parts"),
    "disk full": ("min_free_disk_bytes_to_perform_insert", 2**60, "enough free space"),
}
_BATCH_IN_EACH_TABLE = " UNION ALL ".join(
    f"SELECT count() > 0 AS held FROM {table} WHERE batch = {{batch:UInt64}}" for table in COUNTING_TABLES
)
_STALLED = """
    SELECT 1 FROM system.processes
    WHERE query LIKE 'INSERT INTO ingest%' AND ProfileEvents['SleepFunctionCalls'] > 0
"""


def kill_clickhouse_within_an_insert(rig, table):
    """The insert stalls at `table`, by when other tables have taken the batch."""
    _stall(rig, table, seconds=5)

    def is_split():
        batches = rig.rows("SELECT DISTINCT batch FROM journal WHERE kind = 'reading'")
        held = ({row["held"] for row in rig.rows(_BATCH_IN_EACH_TABLE, **batch)} for batch in batches)
        return rig.rows(_STALLED) and {0, 1} in held

    soon(is_split, "a batch to be in some tables and not in others")
    mark = rig.mark()
    rig.clickhouse.kill()
    rig.clickhouse.restart()
    soon(lambda: _end_stall(rig, table) or True, "ClickHouse")
    soon(
        lambda: any(0 < len(each["held"]) < len(COUNTING_TABLES) for each in rig.events("repairing", mark)),
        "the repair of a batch that only some tables held",
    )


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


def refuse_writes(rig, refusal, table):
    setting, value, complaint = REFUSALS[refusal]
    said = rig.times_said(complaint)
    rig.store.execute(f"ALTER TABLE {table} MODIFY SETTING {setting} = {value}")
    soon(lambda: rig.times_said(complaint) >= said + 2, f"workers to say {complaint!r}, and to try again")
    rig.store.execute(f"ALTER TABLE {table} RESET SETTING {setting}")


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
    if write == "journal":  # The later steps find that their batch has left the journal.
        assert b"another worker owns the partitions" in trap.answer


def outlast_the_timeout(rig):
    """An insert is still running in ClickHouse when its sender gives up, and then completes."""
    mark, said = rig.mark(), rig.times_said("timed out")
    _stall(rig, "raw", PROXY_TIMEOUT_SECONDS + 3)
    soon(lambda: rig.rows(_STALLED), "a stalled insert")
    _end_stall(rig, "raw")
    soon(lambda: rig.times_said("timed out") > said, "the insert to time out")
    soon(
        lambda: any(set(each["held"]) == set(COUNTING_TABLES) for each in rig.events("repairing", mark)),
        "a repair that finds the insert complete",
    )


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


def _stall(rig, table, seconds):
    naps = " + ".join(f"sleep(1.00{place})" for place in range(seconds))  # Equal calls would be made once.
    rig.store.execute(f"ALTER TABLE {table} ADD CONSTRAINT stall CHECK {naps} = batch * 0")


def _end_stall(rig, table):
    """An insert that is stalled already stays so."""
    rig.store.execute(f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS stall")


def _blames_clickhouse(worker):
    answer = httpx.get(f"{worker.url}/readyz", timeout=30)
    return answer.status_code == 503 and "ClickHouse" in answer.text

"""Faults of a compaction. Each needs a rig under load, proves that it struck, and sees a later one finish."""

import signal
from contextlib import ExitStack, contextmanager, suppress

import httpx

from pipeline.store.sql.state import COMMITTED, WITH
from tests.faults.rig import PROXY_TIMEOUT_SECONDS, soon
from tests.faults.tables import end_stall, is_stalled, refusing, stall

SEGMENT_TABLES = [
    *("latest_values", "attribute_values", "device_presence", "recent_records", "dead_letter_index"),
    *("usage_counts", "receipts", "checkpoints"),
]
HISTORY_TABLES = ["touched_hours", "series_hours", "series_days", "raw_records"]
BEFORE_THE_COMMIT = [
    "claimed the compaction",
    "closed the segment",
    *(f"wrote {table}" for table in SEGMENT_TABLES + HISTORY_TABLES),
    "marked replaced numbers",
]
STEPS = [*BEFORE_THE_COMMIT, "wrote the commit", "dropping segments", "listed surplus", "erased surplus"]
WRITES = {
    "claim": "INSERT INTO compaction_state (claim)",
    "closing": "INSERT INTO compaction_state (closed)",
    **{table: f"INSERT INTO {table}" for table in SEGMENT_TABLES + HISTORY_TABLES},
    "commit": "INSERT INTO compaction_state (compacted",
}
REFUSING_TABLES = [
    *(table for table in SEGMENT_TABLES if table != "receipts"),  # The load asks for none.
    *("compaction_state", "touched_hours", "hour_rollups", "day_rollups", "raw_records"),
]
STALLING_TABLES = {
    "raw_records": "raw_records",
    "recent_records": "recent_records",
    "hour_rollups": "series_hours",
}
"""Each with the write that fills it."""

_REFUSED = "another process has begun to compact"
# ClickHouse stores an insert block by block. A real compaction needs millions of rows to have a second one.
_SMALL_BLOCKS = {"max_block_size": 8, "min_insert_block_size_rows": 0, "min_insert_block_size_bytes": 0}


def kill_at(rig, *steps):
    """With several steps, each successor dies at the next one, and so finds what the last left unfinished."""
    with _until_compacted(rig):
        for step in steps:
            victim, _ = rig.order(step, "SIGKILL")()
            assert rig.end(victim) == -signal.SIGKILL
            rig.add_worker()


def freeze_at(rig, step):
    """Needs a second worker. The first goes on when the second has finished a compaction."""
    soon(lambda: len(rig.owners()) > 1, "a second worker to own partitions")
    with _until_compacted(rig):
        victim, struck = rig.order(step, "SIGSTOP")()
        rig.expect("compacted", rig.mark())
        mark = rig.mark()
        victim.process.send_signal(signal.SIGCONT)
        if step in BEFORE_THE_COMMIT:
            rig.expect("compaction failed", mark, claim=struck["claim"], error=_REFUSED)
        else:
            ending = {"wrote the commit": "compacted", "dropping segments": "dropped segments"}
            rig.expect(ending.get(step, "trimmed"), mark, pid=struck["pid"])


def kill_clickhouse_within_an_insert(rig, table):
    """By then the table has stored some of the insert's parts."""
    write = STALLING_TABLES[table]
    unfinished = f"{WITH} SELECT 1 FROM {table} WHERE NOT {COMMITTED} LIMIT 1"
    with _until_compacted(rig):
        with rig.altered(WRITES[write], **_SMALL_BLOCKS):
            stall(rig, table, seconds=1)
            soon(lambda: is_stalled(rig, write, naps=3) and rig.rows(unfinished), "a half-written insert")
            mark = rig.mark()
            rig.clickhouse.kill()
        rig.clickhouse.restart()
        soon(lambda: end_stall(rig, table) or True, "ClickHouse")
        rig.expect("compaction failed", mark)
        if table == write:  # A rollup's rows are replaced instead.
            rig.expect("discarded", mark, table=table)


def refuse_writes(rig, refusal, table):
    """Batches are committed meanwhile."""
    before = _failures(rig)
    with ExitStack() as refusals:
        with rig.hurried():  # Only so far, since failing without a pause takes a whole core.
            refusals.enter_context(refusing(rig, refusal, table))
        soon(
            lambda: any(count > before.get(url, 0) for url, count in _failures(rig).items()),
            "tidemark_compaction_failures_total to rise",
        )
        rig.catch_up()
    with rig.hurried():
        rig.expect("compacted", rig.mark())


def lose_answer(rig, write):
    """The write succeeds, and its connection is reset. The compaction must stop, and not send it again."""
    with _until_compacted(rig):
        trap = rig.proxy.set_trap(WRITES[write])
        soon(lambda: trap.status, f"a {write} write")
        mark = rig.mark()
        trap.released.set()
        _expect_failure(rig, mark, "is unavailable")


def deliver_late(rig, write):
    """The write times out on its way, and arrives at the worst moment: just before the next commit."""
    with _until_compacted(rig):
        mark = rig.mark()
        with rig.altered(WRITES[write], timeout_seconds=PROXY_TIMEOUT_SECONDS):
            trap = rig.proxy.set_trap(WRITES[write], late=True)
            soon(trap.sprung.is_set, f"a {write} write")
        commit = rig.proxy.set_trap(WRITES["commit"], late=True)
        _expect_failure(rig, mark, "timed out")
        soon(commit.sprung.is_set, "the next compaction's commit")
        for each in trap, commit:
            _deliver(each)
    assert trap.status == 200 if write == "claim" else b"a newer claim" in trap.answer, trap.answer


def deliver_an_erasure_late(rig):
    """It was meant for unfinished rows, and arrives when committed ones have the same compaction's number."""
    erasure = "ALTER TABLE raw_records DELETE"
    with rig.hurried(), rig.altered(erasure, timeout_seconds=PROXY_TIMEOUT_SECONDS):
        unfinished = rig.proxy.set_trap(WRITES["raw_records"])
        soon(lambda: unfinished.status, "raw rows")
        trap = rig.proxy.set_trap(erasure, late=True)
        unfinished.released.set()
        soon(trap.sprung.is_set, "an erasure")
    with _until_compacted(rig):
        _expect_failure(rig, rig.mark(), "timed out")
    _deliver(trap)
    assert trap.status == 200, trap.answer


def outlast_the_timeout(rig, write):
    """A write of "raw_records" or the "commit" still runs when its sender gives up, and then completes."""
    table, column = ("compaction_state", "compacted") if write == "commit" else (write, "compaction")
    with _until_compacted(rig):
        mark = rig.mark()
        with rig.altered(WRITES[write], timeout_seconds=PROXY_TIMEOUT_SECONDS):
            stall(rig, table, PROXY_TIMEOUT_SECONDS + 3, unless_zero=column)
            soon(lambda: is_stalled(rig, table), "a stalled insert")
        (state,) = rig.rows("SELECT max(closed) AS segment FROM compaction_state")
        end_stall(rig, table)
        _expect_failure(rig, mark, "timed out")
        if write == "commit":
            done = "SELECT 1 FROM compaction_state WHERE compacted = {segment:UInt32}"
            soon(lambda: rig.rows(done, **state), "the commit to count")
        else:
            rig.expect("discarded", mark, table=table)


@contextmanager
def _until_compacted(rig):
    with rig.hurried():
        yield
        rig.expect("compacted", rig.mark())


def _deliver(trap):
    trap.released.set()
    soon(lambda: trap.status, "ClickHouse to answer")


def _expect_failure(rig, mark, text):
    soon(
        lambda: any(text in each["error"] for each in rig.events("compaction failed", mark)),
        f"a compaction to fail with {text!r}; see {rig.folder}",
    )


def _failures(rig):
    counts = {}
    for worker in rig.workers:
        with suppress(httpx.TransportError):  # It is still starting.
            counts[worker.url] = worker.metric("tidemark_compaction_failures_total")
    return counts

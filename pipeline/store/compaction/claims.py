"""The right to compact, and the two rows of `compaction_state` with which a compaction begins and ends."""

import math
import secrets
from dataclasses import dataclass
from typing import Any

from pipeline.clock import HOUR_MS, MINUTE_MS, SECOND_MS, now_ms
from pipeline.errors import Unavailable
from pipeline.store.clickhouse import QueryFailed, Store
from pipeline.store.erasing import drop_partitions, erase_and_wait, holds
from pipeline.store.replicas import catch_up
from pipeline.store.running_writes import BATCH, COMPACTION, wait_for_writes
from pipeline.store.sql.state import NEW, UNMOVED, WITH, WITH_LIMITS

SETTINGS: dict[str, Any] = {
    "async_insert": 0,
    "insert_deduplicate": 0,
    "max_threads": 1,  # Leaves the other cores to batches and reads.
    "max_insert_threads": 1,
    "max_partitions_per_insert_block": 0,
    "min_insert_block_size_rows": 4_000_000,
    "materialized_views_ignore_errors": 0,
    "max_bytes_before_external_group_by": 1 << 30,
    "max_bytes_before_external_sort": 1 << 30,
    "max_bytes_ratio_before_external_group_by": 0,
    "max_bytes_ratio_before_external_sort": 0,
    "join_use_nulls": 0,
    "log_comment": COMPACTION,
}

_RANDOM_BITS = 24
_BATCH_SECONDS = 60
_GRACE_MS = 2 * MINUTE_MS  # An hour's last readings are still on their way when it ends.


class Claim:
    """A newer claim makes ClickHouse refuse all further writes under this one."""

    def __init__(self, store: Store) -> None:
        """Once this returns, nothing more is written under any earlier claim."""
        self.store = store
        catch_up(store)
        self.token = ((self._state()["claim"] >> _RANDOM_BITS) + 1) << _RANDOM_BITS | secrets.randbits(
            _RANDOM_BITS
        )
        store.execute(f"INSERT INTO compaction_state (claim) SELECT toUInt64({self.token})", async_insert=0)
        wait_for_writes(store, COMPACTION, math.inf)
        self.holds = f"(SELECT max(claim) FROM compaction_state) = {self.token}"

    def insert(self, table: str, query: str) -> None:
        """`table` may be followed by a list of columns."""
        fence = f"NOT throwIf(NOT {self.holds}, 'a newer claim')"
        try:
            self.store.execute(
                f"INSERT INTO {table} {WITH_LIMITS} SELECT * FROM ({query}) WHERE {fence}", **SETTINGS
            )
        except QueryFailed as failure:
            if failure.name == "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO":
                raise Unavailable("another process has begun to compact") from None
            raise

    def discard_unfinished(self) -> None:
        """Only in these tables would a row count twice. Testing the claim makes a late erasure harmless."""
        unfinished = f"compaction > {self._state()['compacted']}"
        for table in ("raw_records", "recent_records"):
            if holds(self.store, table, unfinished, {}):
                erase_and_wait(self.store, table, f"{unfinished} AND {self.holds}", {})

    def close_segment(self, *, everything: bool, may_retry: bool = False) -> "Work":
        """Send batches to a new segment. With `may_retry`, not while the last still waits for compaction."""
        state = self._state()
        segment = state["closed"] + (not may_retry or state["closed"] == state["compacted"])
        self.insert("compaction_state (closed)", f"SELECT {segment}")
        wait_for_writes(self.store, BATCH, _BATCH_SECONDS)
        # Hours close by arrival, so that a backlog's hours are worked out once as well.
        (newest,) = self.store.rows(f"""
            {WITH} SELECT toUnixTimestamp64Milli(max(arrived_at)) AS ms FROM head
            WHERE kind = 'reading' AND {NEW} AND segment <= {segment}
        """)
        closing_ms = min(newest["ms"] or now_ms(), now_ms()) - _GRACE_MS
        open_from = max(closing_ms // HOUR_MS * HOUR_MS // SECOND_MS, state["open_from"])
        return Work(self, segment, open_from, everything)

    def _state(self) -> dict[str, int]:
        return self.store.rows("""
            SELECT max(claim) AS claim, max(closed) AS closed, max(compacted) AS compacted,
                toUInt32(max(open_from)) AS open_from
            FROM compaction_state
        """)[0]


@dataclass(frozen=True)
class Work:
    """One compaction. It is numbered by its segment."""

    claim: Claim
    segment: int
    open_from: int
    """In epoch seconds."""
    everything: bool

    @property
    def closed(self) -> str:
        return f"segment <= {self.segment}"

    @property
    def moving(self) -> str:
        """Which of the readings that are still in the head leave it."""
        return self.closed if self.everything else f"{self.closed} AND ts < toDateTime({self.open_from})"

    def commit(self) -> None:
        staying = f"kind = 'reading' AND {UNMOVED} AND {self.closed} AND NOT ({self.moving})"
        self.claim.insert(
            "compaction_state (compacted, open_from, emptied, compacted_ms)",
            f"""
            SELECT {self.segment}, toDateTime({self.open_from}),
                ifNull((SELECT minOrNull(segment) - 1 FROM head WHERE {staying}), {self.segment}), {now_ms()}
            """,
        )
        drop_partitions(self.claim.store, "touched_hours", f"toUInt64OrNull(partition) <= {self.claim.token}")

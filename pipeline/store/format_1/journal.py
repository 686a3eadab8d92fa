"""Finish the batches that format 1's workers journalled and did not commit, as their successors would."""

import math
from typing import Any

from pipeline.store.catalog import table_names
from pipeline.store.compaction.claims import SETTINGS, Claim
from pipeline.store.running_writes import wait_for_writes

_OLD_WRITES = ("tidemark batch", "tidemark trim")
# A repair takes a table's row as proof that the table has all the batch's records for that row. So a batch
# must stay one block from the journal to each table.
_AS_ONE_BLOCK: dict[str, Any] = SETTINGS | {
    "max_block_size": 1 << 30,
    "preferred_block_size_bytes": 0,
    "max_insert_block_size": 1 << 30,
    "min_insert_block_size_rows": 1 << 30,
    "min_insert_block_size_bytes": 1 << 40,
}

_UNCOMMITTED = """
    SELECT batch, groupArray(partition) AS partitions
    FROM (SELECT batch, partition FROM journal WHERE kind = 'checkpoint') AS journalled
    LEFT JOIN (SELECT partition, max(batch) AS committed FROM checkpoints GROUP BY partition) AS stored
    USING partition
    WHERE batch > committed GROUP BY batch ORDER BY batch
"""
_JOURNALLED = "batch = {batch:UInt64} AND has({partitions:Array(UInt16)}, partition)"
_BUCKET = "org, device, life, ts"
# In the order of `ingest`'s flags: each table in which a row would count twice, the rows that go there,
# where one lands, and the same in the table's own columns.
_COUNTING = (
    ("raw", "kind = 'reading'", _BUCKET, _BUCKET),
    ("minutes", "kind = 'reading'", "org, device, life, toStartOfMinute(ts)", _BUCKET),
    ("hours", "kind IN ('reading', 'old_reading')", "org, device, life, toStartOfHour(ts)", _BUCKET),
    ("days", "kind IN ('reading', 'old_reading')", "org, device, life, toStartOfDay(ts)", _BUCKET),
    ("usage_counts", "kind = 'usage'", "org, toDate(arrived_at), partition", "org, day, partition"),
)
_FLAGS = ", ".join(
    f"""{goes} AND ({place}) NOT IN (
        SELECT {key} FROM {table}
        WHERE ({key}) IN (SELECT {place} FROM journal WHERE {_JOURNALLED}) AND batch >= {{batch:UInt64}}
    )"""
    for table, goes, place, key in _COUNTING
)


def finish_batches(claim: Claim) -> None:
    store = claim.store
    for comment in _OLD_WRITES:
        wait_for_writes(store, comment, math.inf)
    if "journal" not in table_names(store):
        return
    rows = f"journal WHERE {_JOURNALLED} AND NOT throwIf(NOT {claim.holds}, 'a newer claim')"
    for batch in store.rows(_UNCOMMITTED, join_use_nulls=0):
        for statement in (
            f"INSERT INTO ingest SELECT *, {_FLAGS} FROM {rows}",
            f"INSERT INTO checkpoints SELECT partition, batch, note FROM {rows} AND kind = 'checkpoint'",
        ):
            store.execute(statement, batch, **_AS_ONE_BLOCK)

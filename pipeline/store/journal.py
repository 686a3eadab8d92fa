"""Writing a batch exactly once.

1. The batch goes into the journal as one part: all of it or none.
2. Its rows go through `ingest` to every table. A crash can leave any of them with or without it.
3. Its checkpoints are stored, and the journal forgets it.

A writer never repeats a step. After any failure, it or its successor claims a new epoch, which ClickHouse
holds against all later writes of the old one, and calls `recover`.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from clickhouse_connect.driver.binding import format_str

from pipeline.columns import Ints, blanks
from pipeline.errors import Unavailable
from pipeline.store.checkpoints import LAST_BATCHES
from pipeline.store.clickhouse import QueryFailed, Store
from pipeline.store.replicas import catch_up

_MILLISECONDS = pa.timestamp("ms", "UTC"), "DateTime64(3, 'UTC')"
_COLUMNS = {
    "partition": (pa.uint16(), "UInt16"),
    "kind": (pa.int8(), "Int8"),
    "org": (pa.string(), "String"),
    "device": (pa.string(), "String"),
    "life": (pa.uint32(), "UInt32"),
    "ts": _MILLISECONDS,
    "arrived_at": _MILLISECONDS,
    "revision": (pa.uint32(), "UInt32"),
    "fingerprint": (pa.uint64(), "UInt64"),
    "moves_latest": (pa.uint8(), "Bool"),
    "is_recent": (pa.uint8(), "Bool"),
    "number_ids": (pa.list_(pa.field("item", pa.uint32(), False)), "Array(UInt32)"),
    "number_values": (pa.list_(pa.field("item", pa.float64(), False)), "Array(Float64)"),
    "other_ids": (pa.list_(pa.field("item", pa.uint32(), False)), "Array(UInt32)"),
    "other_keys": (pa.list_(pa.field("item", pa.string(), False)), "Array(String)"),
    "other_values": (pa.list_(pa.field("item", pa.string(), False)), "Array(String)"),
    "note": (pa.string(), "String"),
}
_SCHEMA = pa.schema([pa.field(name, arrow, False) for name, (arrow, _) in _COLUMNS.items()])
_STRUCTURE = ", ".join(f"{name} {clickhouse}" for name, (_, clickhouse) in _COLUMNS.items())

READING, OLD_READING, ATTRIBUTES, SEEN, USAGE, LETTER, RECEIPT, CHECKPOINT = range(1, 9)

# A repair takes a table's row as proof that the table has all the batch's records for that row. So a batch
# must stay one block from the journal to each table, where it makes one part a partition.
_WRITE: dict[str, Any] = {
    "async_insert": 0,
    "insert_deduplicate": 0,
    "max_block_size": 1 << 30,
    "preferred_block_size_bytes": 0,
    "max_insert_block_size": 1 << 30,
    "min_insert_block_size_rows": 1 << 30,
    "min_insert_block_size_bytes": 1 << 40,
    "max_partitions_per_insert_block": 0,
    "max_threads": 1,
    "max_insert_threads": 1,
    "materialized_views_ignore_errors": 0,
    "log_comment": "tidemark batch",
}
# Only for a backlog's large batches. A smaller one is soon written anyway, and leaves a core to readers.
_SIDE_BY_SIDE = {"parallel_view_processing": 1, "max_threads": 2}
_LARGE_BATCH_POINTS = 300_000

_STILL_OWNER = """NOT throwIf((
    SELECT count() FROM facts WHERE kind = 'owner' AND has({partitions}, number) AND sequence > {epoch}
) > 0, 'another worker owns the partitions')"""
_SAME_REPLICA = " AND NOT throwIf(getMacro('replica') != {replica}, 'this is another replica')"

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

_UNCOMMITTED = f"""
    SELECT batch, groupArrayIf(partition, batch > committed) AS partitions
    FROM (SELECT batch, partition FROM journal WHERE kind = 'checkpoint') AS journalled
    LEFT JOIN ({LAST_BATCHES}) AS stored
    USING partition
    GROUP BY batch ORDER BY batch
"""

_WRITES_UNDER_WAY = """
    SELECT query_id FROM system.processes
    WHERE Settings['log_comment'] = {comment:String} AND current_database = currentDatabase()
"""
_WAIT_SECONDS = 5.0


class Superseded(Exception):
    """Another worker has claimed one of the partitions."""


def journal_rows(kind: int | Ints, count: int, columns: Mapping[str, Any]) -> pa.RecordBatch:
    """The columns that are not given are left empty."""
    arrays = []
    for field in _SCHEMA:
        if field.name == "kind":
            arrays.append(pa.array(np.full(count, kind, np.int8)))
        elif field.name in columns:
            column = columns[field.name]
            arrays.append((column if isinstance(column, pa.Array) else pa.array(column)).cast(field.type))
        else:
            arrays.append(blanks(field.type, count))
    return pa.record_batch(arrays, schema=_SCHEMA)


class Journal:
    """One owner's writer. After any exception it must not be used again."""

    def __init__(self, store: Store, epoch: int, partitions: Collection[int]) -> None:
        self._store = store
        self._partitions = sorted(partitions)
        self._batch = epoch << 32
        self._spreading: dict[str, Any] = {}
        self._fence = _STILL_OWNER.format(partitions=self._partitions, epoch=epoch)
        if store.replica:
            self._fence += _SAME_REPLICA.format(replica=format_str(store.replica))

    def commit(self, rows: list[pa.RecordBatch]) -> None:
        """On return the batch is durable in every table, and so are its checkpoints."""
        self._batch += 1
        self._spreading = _suiting(rows)
        self.write(rows)
        self.spread(self._batch, repair=False)
        self.checkpoint(self._batch)
        self.forget(self._batch)

    def recover(self) -> int:
        """Finish what earlier owners began. Returns how many batches that was."""
        wait_for_writes_under_way(self._store)
        catch_up(self._store)
        finished = 0
        for row in self._store.rows(_UNCOMMITTED):
            if set(row["partitions"]) & set(self._partitions):
                self.spread(row["batch"], repair=True)
                self.checkpoint(row["batch"])
                finished += 1
        for row in self._store.rows(_UNCOMMITTED):
            if not row["partitions"]:
                self.forget(row["batch"])
        return finished

    def write(self, rows: list[pa.RecordBatch]) -> None:
        with self._fenced():
            self._store.insert(
                f"INSERT INTO journal SELECT toUInt64({self._batch}), * "
                f"FROM input($${_STRUCTURE}$$) WHERE {self._fence}",
                pa.Table.from_batches(rows, _SCHEMA),
                **_WRITE,
            )

    def spread(self, batch: int, *, repair: bool) -> None:
        flags = ", ".join(
            f"{goes} AND {_not_yet_in(table, place, key)}" if repair else goes
            for table, goes, place, key in _COUNTING
        )
        with self._fenced():
            self._store.execute(
                f"INSERT INTO ingest SELECT *, {flags} FROM journal WHERE {_JOURNALLED} AND {self._fence} "
                "AND (org, device, life) NOT IN (SELECT * FROM ended_lives)",
                self._parameters(batch),
                **_WRITE | self._spreading,
            )

    def checkpoint(self, batch: int) -> None:
        # Fenced, or an old owner could get the batch forgotten while its successor's repair is reading it.
        with self._fenced():
            self._store.execute(
                f"INSERT INTO checkpoints SELECT partition, batch, note FROM journal WHERE {_JOURNALLED} "
                f"AND kind = 'checkpoint' AND {self._fence}",
                self._parameters(batch),
                **_WRITE,
            )

    def forget(self, batch: int) -> None:
        self._store.execute("ALTER TABLE journal DROP PARTITION {batch:UInt64}", {"batch": batch})

    def _parameters(self, batch: int) -> dict[str, Any]:
        return {"batch": batch, "partitions": self._partitions}

    @contextmanager
    def _fenced(self) -> Iterator[None]:
        try:
            yield
        except QueryFailed as failure:
            if failure.name == "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO":
                raise Superseded from None
            raise


def wait_for_writes_under_way(
    store: Store, comment: str = _WRITE["log_comment"], seconds: float = _WAIT_SECONDS
) -> None:
    """A write checks its epoch once it is listed here, so those that start later see every earlier fact."""
    deadline = time.monotonic() + seconds
    earlier = {row["query_id"] for row in store.rows(_WRITES_UNDER_WAY, {"comment": comment})}
    while earlier:
        if time.monotonic() > deadline:
            raise Unavailable("ClickHouse is still running an earlier write")
        time.sleep(0.05)
        earlier &= {row["query_id"] for row in store.rows(_WRITES_UNDER_WAY, {"comment": comment})}


def _suiting(rows: list[pa.RecordBatch]) -> dict[str, Any]:
    """The settings with which these rows pass through the views at least cost."""
    kinds = np.bincount(np.concatenate([each["kind"].to_numpy() for each in rows]), minlength=SEEN + 1)
    points = sum(len(each[ids].values) for each in rows for ids in ("number_ids", "other_ids"))
    # Folding rollup rows before they are written pays only if devices have several readings each.
    folding = {"optimize_on_insert": int(kinds[READING] + kinds[OLD_READING] >= 2 * kinds[SEEN])}
    return folding | (_SIDE_BY_SIDE if points >= _LARGE_BATCH_POINTS else {})


def _not_yet_in(table: str, place: str, key: str) -> str:
    return f"""({place}) NOT IN (
        SELECT {key} FROM {table}
        WHERE ({key}) IN (SELECT {place} FROM journal WHERE {_JOURNALLED}) AND batch >= {{batch:UInt64}}
    )"""

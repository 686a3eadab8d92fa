"""Writing a batch exactly once.

A batch is one insert into the head, with its checkpoints among its rows. That makes one part, which
ClickHouse stores whole or not at all. A writer never repeats an insert. After any failure, it or its
successor claims a new epoch, which ClickHouse holds against all later writes of the old one.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from clickhouse_connect.driver.binding import format_str

from pipeline.columns import blanks
from pipeline.errors import Unavailable
from pipeline.store.clickhouse import QueryFailed, Store
from pipeline.store.replicas import catch_up
from pipeline.store.running_writes import BATCH, wait_for_writes
from pipeline.store.sql.deletions import NEVER_DELETED
from pipeline.store.sql.key_lists import in_columns

READING, REPLACED, ATTRIBUTES, SEEN, USAGE, DEAD_LETTER, RECEIPT, CHECKPOINT = range(1, 9)
MOVES_NO_LATEST, MAY_MOVE_LATEST, MOVES_LATEST = range(3)

MAX_ROWS = 250_000_000
"""Past this, readings wait in Kafka. Compaction empties the head long before, unless it keeps failing."""

_MILLISECONDS = pa.timestamp("ms", "UTC"), "DateTime64(3, 'UTC')"
_REPEATING_TEXT = pa.dictionary(pa.int32(), pa.string()), "LowCardinality(String)"
_COLUMNS = {
    "partition": (pa.uint16(), "UInt16"),
    "kind": (pa.int8(), "Int8"),
    "org": (pa.string(), "String"),
    "device": (pa.string(), "String"),
    "incarnation": (pa.uint32(), "UInt32"),
    "ts": _MILLISECONDS,
    "revision": (pa.uint32(), "UInt32"),
    "arrived_at": _MILLISECONDS,
    "age": (pa.int8(), "Int8"),
    "moves_latest": (pa.int8(), "Int8"),
    "is_recent": (pa.uint8(), "Bool"),
    "fingerprint": (pa.uint64(), "UInt64"),
    "number_keys": _REPEATING_TEXT,
    "numbers": (pa.list_(pa.field("item", pa.float64(), False)), "Array(Float64)"),
    "other_keys": _REPEATING_TEXT,
    "other_values": (pa.list_(pa.field("item", pa.string(), False)), "Array(String)"),
    "note": (pa.string(), "String"),
}
_SCHEMA = pa.schema([pa.field(name, arrow, False) for name, (arrow, _) in _COLUMNS.items()])
_STRUCTURE = ", ".join(f"{name} {clickhouse}" for name, (_, clickhouse) in _COLUMNS.items())
_SELECTED = ", ".join(in_columns(name) if name == "numbers" else name for name in _COLUMNS)

_AS_ONE_PART: dict[str, Any] = {
    "async_insert": 0,
    "insert_deduplicate": 0,
    "max_block_size": 1 << 30,
    "preferred_block_size_bytes": 0,
    "max_insert_block_size": 1 << 30,
    "min_insert_block_size_rows": 1 << 30,
    "min_insert_block_size_bytes": 1 << 40,
    "max_threads": 1,
    "max_insert_threads": 1,
    "log_comment": BATCH,
}
_WAIT_SECONDS = 5.0

_FULL = "the head is full"
_STILL_OWNER = """NOT throwIf((
    SELECT count() FROM control_records
    WHERE kind = 'owner' AND has({partitions}, number) AND sequence > {epoch}
) > 0, 'another worker owns the partitions')"""
_SAME_REPLICA = " AND NOT throwIf(getMacro('replica') != {replica}, 'this is another replica')"


class Superseded(Exception):
    """Another worker has claimed one of the partitions."""


def head_rows(kind: int, count: int, columns: Mapping[str, Any]) -> pa.RecordBatch:
    """The columns that are not given are left empty."""
    arrays = []
    for field in _SCHEMA:
        column = np.full(count, kind, np.int8) if field.name == "kind" else columns.get(field.name)
        if column is not None:
            arrays.append((column if isinstance(column, pa.Array) else pa.array(column)).cast(field.type))
        elif pa.types.is_dictionary(field.type):
            arrays.append(pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [""]))
        else:
            arrays.append(blanks(field.type, count))
    return pa.record_batch(arrays, schema=_SCHEMA)


class HeadWriter:
    """One owner's writer. After any exception it must not be used again."""

    def __init__(
        self, store: Store, epoch: int, partitions: Collection[int], online_seconds: int = 0
    ) -> None:
        """Once this returns, no earlier owner's batch can appear any more."""
        self._store, self._batch, self._online_seconds = store, epoch << 32, online_seconds
        self._fence = _STILL_OWNER.format(partitions=sorted(partitions), epoch=epoch)
        if store.replica:
            self._fence += _SAME_REPLICA.format(replica=format_str(store.replica))
        wait_for_writes(store, BATCH, _WAIT_SECONDS)
        catch_up(store)

    def commit(self, rows: list[pa.RecordBatch]) -> None:
        """On return the batch is durable, and in every view."""
        self._batch += 1
        rows = sorted(
            filter(len, rows), key=lambda each: each["kind"][0].as_py()
        )  # Spares ClickHouse a sort.
        try:
            self._store.insert(
                f"""
                INSERT INTO head
                SELECT (SELECT max(closed) + 1 FROM compaction_state), toUInt64({self._batch}),
                    toUInt32({self._online_seconds}), {_SELECTED}
                FROM input($${_STRUCTURE}$$)
                WHERE {self._fence} AND {NEVER_DELETED}
                    AND NOT throwIf(kind = {READING} AND (SELECT count() FROM head) > {MAX_ROWS}, '{_FULL}')
                """,
                pa.Table.from_batches(rows, _SCHEMA),
                **_AS_ONE_PART,
            )
        except QueryFailed as failure:
            if failure.name != "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO":
                raise
            if str(failure).startswith(_FULL):
                raise Unavailable(f"the head has over {MAX_ROWS:,} rows that wait for compaction") from None
            raise Superseded from None

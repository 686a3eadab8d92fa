"""Take deleted devices out of every table. Deletions are named by their place in the control log."""

from typing import Literal, NamedTuple

from pipeline.store.clickhouse import Store
from pipeline.store.erasing import erase_and_wait

TABLES = (
    "credentials",
    "head",
    "touched_hours",
    "recent_records",
    "surplus_events",
    "latest_values",
    "attribute_values",
    "device_presence",
    "dead_letter_index",
    "raw_records",
    "minute_rollups",
    "hour_rollups",
    "partial_hours",
    "day_rollups",
)
"""All that name a device, but for the control records, which keep it deleted."""

# A subquery, so that one statement serves any number of deletions and leaves no name in ClickHouse's files.
_DELETED = """(org, device, incarnation) IN (
    SELECT org, name, toUInt32(number) FROM control_records
    WHERE kind = 'deletion' AND sequence > {after:UInt64} AND sequence <= {through:UInt64}
)"""
_FINISHED = "SELECT max(through) FROM device_purges WHERE stage = 'done'"


class Purge(NamedTuple):
    """One pass, for every deletion up to `through` that no earlier pass has finished."""

    through: int
    stage: Literal["erasing", "freeing", "done"] = "erasing"
    steps_done: int = 0
    steps: int = 0
    waiting_for: str = ""
    erased_at: int = 0


class Backlog(NamedTuple):
    deletions: int = 0
    oldest_ms: int = 0
    newest: int = 0
    finished: int = 0
    """The last deletion whose bytes have left the disk."""


class Step(NamedTuple):
    table: str
    partition_id: str


def backlog(store: Store) -> Backlog:
    (row,) = store.rows(f"""
        WITH ({_FINISHED}) AS last
        SELECT uniqExact(sequence) AS deletions, toUnixTimestamp64Milli(min(at)) AS oldest_ms,
            max(sequence) AS newest, any(last) AS finished
        FROM control_records WHERE kind = 'deletion' AND sequence > last
    """)
    return Backlog(**row) if row["deletions"] else Backlog()


def count_deletions(store: Store, after: int, through: int) -> int:
    (row,) = store.rows(
        """
        SELECT uniqExact(sequence) AS deletions FROM control_records
        WHERE kind = 'deletion' AND sequence > {after:UInt64} AND sequence <= {through:UInt64}
        """,
        {"after": after, "through": through},
    )
    return int(row["deletions"])


def last_deletion(store: Store, org: str, device: str) -> tuple[int, int] | None:
    """Its place and its time."""
    rows = store.rows(
        """
        SELECT sequence, toUnixTimestamp64Milli(at) AS at_ms FROM control_records
        WHERE kind = 'deletion' AND org = {org:String} AND name = {device:String}
        ORDER BY sequence DESC LIMIT 1
        """,
        {"org": org, "device": device},
    )
    return (rows[0]["sequence"], rows[0]["at_ms"]) if rows else None


def purges_from(store: Store, deletion: int) -> list[Purge]:
    """Those that cover a deletion, oldest first."""
    rows = store.rows(
        "SELECT * FROM device_purges FINAL WHERE through >= {at:UInt64} ORDER BY through",
        {"at": deletion},
    )
    return [Purge(**row) for row in rows]


def save(store: Store, purge: Purge) -> None:
    """Never takes a purge back to an earlier stage."""
    store.execute(
        """
        INSERT INTO device_purges SELECT {through:UInt64}, {stage:String}, {steps_done:UInt32},
            {steps:UInt32}, {waiting_for:String}, {erased_at:UInt32}
        """,
        purge._asdict(),
        async_insert=0,
    )


def steps_left(store: Store, after: int, through: int) -> list[Step]:
    span = {"after": after, "through": through}
    return [
        Step(table, row["id"])
        for table in TABLES
        for row in store.rows(
            f"SELECT DISTINCT _partition_id AS id FROM {table} WHERE {_DELETED} ORDER BY id DESC", span
        )
    ]


def take_step(store: Store, step: Step, after: int, through: int) -> None:
    erase_and_wait(store, step.table, _DELETED, {"after": after, "through": through}, step.partition_id)


def database_seconds(store: Store) -> int:
    return int(store.rows("SELECT toUnixTimestamp(now()) AS seconds")[0]["seconds"])


def lingering(store: Store, purge: Purge) -> str:
    """What may still hold the devices' bytes once their rows are erased. Empty when nothing does."""
    ours = "database = currentDatabase() AND table IN {tables:Array(String)}"
    (row,) = store.rows(
        f"""
        WITH toDateTime({{erased_at:UInt32}}) AS erased
        SELECT (
            -- Asking for `_state` also lists the parts that are being removed.
            SELECT count() FROM system.parts
            WHERE {ours} AND _state != 'Active' AND rows > 0
                AND modification_time <= erased AND remove_time <= erased
        ) AS outdated, (
            SELECT min(concat(table, '/', name)) FROM system.detached_parts
            WHERE {ours} AND modification_time <= erased
        ) AS detached
        """,
        {"tables": list(TABLES), "erased_at": purge.erased_at},
    )
    if row["detached"]:
        return f"an operator to attach or drop ClickHouse's detached parts, such as {row['detached']}"
    return "ClickHouse to remove the files that it has replaced" if row["outdated"] else ""

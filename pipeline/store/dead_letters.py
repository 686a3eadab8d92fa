"""The index of the dead-letter topic. A letter's id is its offset there."""

from typing import Any, NamedTuple

import pyarrow as pa

from pipeline.store.clickhouse import Store

_CHOSEN = """
    ({org:Nullable(String)} IS NULL OR org = {org:Nullable(String)})
    AND ({reason:Nullable(String)} IS NULL OR reason = {reason:Nullable(String)})
    AND ({id:Nullable(Int64)} IS NULL OR letter_offset = {id:Nullable(Int64)})
"""

Position = tuple[int, int, int]
"""A message's arrival in epoch milliseconds, its partition and its offset."""


class Choice(NamedTuple):
    """None stands for any."""

    org: str | None = None
    reason: str | None = None
    id: int | None = None


class Entry(NamedTuple):
    id: int
    org: str
    device: str
    arrived_ms: int
    partition: int
    offset: int
    reason: str
    detail: str
    records: list[int]
    """Empty when the whole message was refused."""


class ReasonCount(NamedTuple):
    reason: str
    letters: int
    newest_ms: int


def count_by_reason(store: Store, choice: Choice, **settings: Any) -> list[ReasonCount]:
    rows = store.rows(
        f"""
        SELECT reason, count() AS letters, toUnixTimestamp64Milli(max(arrived_at)) AS newest_ms
        FROM dead_letters WHERE {_CHOSEN} GROUP BY reason ORDER BY letters DESC, reason
        """,
        choice._asdict(),
        **settings,
    )
    return [ReasonCount(**row) for row in rows]


def entries(
    store: Store,
    choice: Choice,
    limit: int,
    *,
    newest_first: bool = False,
    before: Position | None = None,
    **settings: Any,
) -> list[Entry]:
    table = store.table(
        f"""
        SELECT letter_offset, org, device, toUnixTimestamp64Milli(arrived_at) AS arrived_ms, partition,
            offset, toString(reason), detail, records
        FROM dead_letters WHERE {_CHOSEN}
            {"AND (arrived_ms, partition, offset) < {before:Tuple(Int64, Int64, Int64)}" if before else ""}
        ORDER BY (arrived_at, partition, offset) {"DESC" if newest_first else "ASC"} LIMIT {{limit:UInt64}}
        """,
        choice._asdict() | {"limit": limit, "before": before or (0, 0, 0)},
        **settings,
    )
    return list(map(Entry, *(column.to_pylist() for column in table.columns)))


def after_replay(store: Store, replayed: list[Entry]) -> tuple[int, int]:
    """How many of these letters still wait for a worker, and how many it has refused again."""
    names = ("id", "arrived_ms", "partition", "offset")
    given = pa.table(
        {name: pa.array([getattr(entry, name) for entry in replayed], pa.int64()) for name in names}
    )
    (counts,) = store.table(
        """
        SELECT countIf(letter_offset = id) AS waiting, countIf(letter_offset != id) AS refused
        FROM (
            SELECT toUnixTimestamp64Milli(arrived_at) AS arrived_ms, toInt64(partition) AS partition, offset,
                letter_offset
            FROM dead_letters
        ) AS letters JOIN given USING (arrived_ms, partition, offset)
        """,
        given=given,
    ).to_pylist()
    return counts["waiting"], counts["refused"]

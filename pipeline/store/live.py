"""The latest values that moved between two commits."""

from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from pipeline.store.clickhouse import Store
from pipeline.store.reading import bounded_table

Commits: TypeAlias = tuple[int, ...]
"""Each partition's last committed batch. Empty stands for the beginning."""

# No FINAL: it would let an uncommitted row hide the committed one. A row of a new batch may also be a late
# reading or a correction, so a series has moved only if its best committed row is new. Where a merge has put
# an uncommitted row in its place, the series is left to the read that follows that row's commit.
_MOVED = """
    WITH {since:Array(UInt64)}[partition + 1] AS sent, {upto:Array(UInt64)}[partition + 1] AS committed
    SELECT org, device, key, toInt64(bitShiftRight(best_rank, 21)) AS ts, best.1 AS number, best.2 AS text
    FROM (
        SELECT org, device, key_id, max(rank) AS best_rank, argMax((value, text, batch > sent), rank) AS best
        FROM latest_values
        WHERE batch <= committed AND (org, device, life) IN (
            SELECT org, device, life FROM latest_values
            WHERE WATCHED AND batch > {oldest:UInt64} AND batch > sent AND batch <= committed
                AND (org, device, life) NOT IN (SELECT * FROM ended_lives)
        )
        GROUP BY org, device, key_id HAVING best.3
    ) AS moved
    JOIN (SELECT org, id AS key_id, key FROM keys WHERE KEYS) AS names USING (org, key_id)
"""
_RESERVED_BYTES = 64 << 10


class Limits(NamedTuple):
    """Past `values` or `bytes` a read raises `TooLarge`, and past `seconds`, `Unavailable`."""

    values: int
    bytes: int
    seconds: float


def last_commits(store: Store) -> Commits:
    table = store.table("SELECT partition, max(batch) AS batch FROM checkpoints GROUP BY partition")
    batches = dict(zip(table["partition"].to_pylist(), table["batch"].to_pylist(), strict=True))
    return tuple(batches.get(partition, 0) for partition in range(max(batches, default=0) + 1))


def moved_on_devices(
    store: Store,
    devices: Collection[tuple[str, str]],
    keys: Collection[str],
    since: Commits,
    upto: Commits,
    limits: Limits,
) -> pa.Table:
    """`org`, `device`, `key`, `ts`, `number` and `text` (JSON, or empty for a number), one row a series.

    A device is its organisation and its id. No `keys` means all.
    """
    sql = _query("(org, device) IN (SELECT org, device FROM given)", "org IN (SELECT org FROM given)", keys)
    given = pa.table(list(zip(*devices, strict=True)), names=["org", "device"])
    return _read(store, sql, _between(since, upto) | {"keys": list(keys)}, limits, given)


def moved_in_org(
    store: Store, org: str, keys: Collection[str], since: Commits, upto: Commits, limits: Limits
) -> pa.Table:
    """The same, for all of an organisation's devices."""
    sql = _query("org = {org:String}", "org = {org:String}", keys)
    return _read(store, sql, _between(since, upto) | {"org": org, "keys": list(keys)}, limits)


def _query(devices: str, orgs: str, keys: Collection[str]) -> str:
    named = " AND key IN {keys:Array(String)}" if keys else ""
    return _MOVED.replace("WATCHED", devices).replace("KEYS", orgs + named)


def _read(
    store: Store, sql: str, parameters: dict[str, Any], limits: Limits, given: pa.Table | None = None
) -> pa.Table:
    settings = {"max_result_rows": limits.values, "max_execution_time": limits.seconds}
    # ClickHouse counts the memory that it has reserved, which can be twice what the rows take.
    return bounded_table(store, sql, parameters, 2 * limits.bytes + _RESERVED_BYTES, given, **settings)


def _between(since: Commits, upto: Commits) -> dict[str, Any]:
    """`oldest` adds nothing to the meaning: it is what the index on `batch` can use."""
    padded = since + (0,) * len(upto)
    oldest = min((old for old, new in zip(padded, upto, strict=False) if old != new), default=0)
    return {"since": list(since), "upto": list(upto), "oldest": oldest}

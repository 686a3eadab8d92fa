"""The latest values that moved between two commits, as the events of a live stream."""

from collections.abc import Collection
from typing import Any, TypeAlias

import pyarrow as pa

from pipeline.store.clickhouse import Store

Commits: TypeAlias = tuple[int, ...]
"""Each partition's last committed batch. Empty stands for the beginning."""

# No FINAL: it would let an uncommitted row hide the committed one. A row of a new batch may also be a late
# reading or a correction, so a series has moved only if its best committed row is new. Where a merge has put
# an uncommitted row in its place, the series is left to the read that follows that row's commit.
_MOVED = r"""
    WITH {since:Array(UInt64)}[partition + 1] AS sent, {upto:Array(UInt64)}[partition + 1] AS committed
    SELECT org, device, key, concat(
        'data: {"device":', toJSONString(device), ',"key":', toJSONString(key),
        ',"ts":', toString(bitShiftRight(best_rank, 21)),
        ',"value":', if(best.2 = '', toString(best.1), translate(best.2, '\r\n', '  ')), '}\n\n'
    ) AS event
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
    JOIN (SELECT org, id AS key_id, key FROM keys WHERE NAMED) AS names USING (org, key_id)
"""


def last_commits(store: Store) -> Commits:
    table = store.table("SELECT partition, max(batch) AS batch FROM checkpoints GROUP BY partition")
    batches = dict(zip(table["partition"].to_pylist(), table["batch"].to_pylist(), strict=True))
    return tuple(batches.get(partition, 0) for partition in range(max(batches, default=0) + 1))


def moved_on_devices(
    store: Store, devices: Collection[tuple[str, str]], since: Commits, upto: Commits
) -> pa.Table:
    """`org`, `device`, `key` and `event`, one row a series. A device is its organisation and its id."""
    sql = _MOVED.replace("WATCHED", "(org, device) IN (SELECT org, device FROM given)")
    sql = sql.replace("NAMED", "org IN (SELECT org FROM given)")
    given = pa.table(list(zip(*devices, strict=True)), names=["org", "device"])
    return store.table(sql, _between(since, upto), given, output_format_json_escape_forward_slashes=0)


def moved_in_org(
    store: Store, org: str, keys: Collection[str], since: Commits, upto: Commits, limit: int
) -> pa.ChunkedArray:
    """The events alone. No `keys` means all."""
    named = "org = {org:String}" + (" AND key IN (SELECT key FROM given)" if keys else "")
    sql = _MOVED.replace("WATCHED", "org = {org:String}").replace("NAMED", named)
    return store.table(
        f"SELECT event FROM ({sql}) LIMIT {limit:d}",
        _between(since, upto) | {"org": org},
        pa.table({"key": list(keys)}) if keys else None,
        output_format_json_escape_forward_slashes=0,
    )["event"]


def _between(since: Commits, upto: Commits) -> dict[str, Any]:
    """`oldest` adds nothing to the meaning: it is what the index on `batch` can use."""
    padded = since + (0,) * len(upto)
    oldest = min((old for old, new in zip(padded, upto, strict=False) if old != new), default=0)
    return {"since": list(since), "upto": list(upto), "oldest": oldest}

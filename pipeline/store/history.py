"""One page of a device's history, as columns.

These queries read the tables, not the views. The caller knows the device's life, its plan and its key ids,
and the views would take longer to look those up than to read the rows.
"""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from pipeline.clock import SECOND_MS, now_ms
from pipeline.store.clickhouse import Store
from pipeline.store.export import END_OF_TIME_MS
from pipeline.store.levels import LEVEL_NAMED
from pipeline.store.reading import LIMITS, bounded_table

PAGE_BYTES = 16 << 20
"""A read that `stops_early` may give fewer rows than exist, but only once they take more than this."""

_OF_DEVICE = "org = {org:String} AND device = {device:String} AND life = {life:UInt32}"
_RAW_IN_SPAN = f"""
    {_OF_DEVICE}
    AND ts >= fromUnixTimestamp64Milli({{kept_from_ms:Int64}})
    AND ts < fromUnixTimestamp64Milli({{to_ms:Int64}})
"""
_BUCKETS_IN_SPAN = f"""
    {_OF_DEVICE}
    AND ts >= toDateTime(intDiv({{kept_from_ms:Int64}} + 999, 1000))
    AND ts < toDateTime(intDiv({{to_ms:Int64}} + 999, 1000))
"""


class Span(NamedTuple):
    org: str
    device: str
    life: int
    retention_days: int | None
    from_ms: int
    to_ms: int


def raw_rows(
    store: Store,
    span: Span,
    revision: int,
    keys: list[str],
    key_ids: list[int] | None,
    limit: int,
    *,
    stops_early: bool,
) -> pa.Table:
    """Records in order of time and arrival, from `revision` of the first millisecond on.

    With `keys`, only their values, and only the records that have any. Rows of over `PAGE_BYTES` raise
    `TooLarge`, unless the read `stops_early`, which is slower.
    """
    values = """
        number_ids AS ids, number_values AS numbers, CAST(other_keys, 'Array(String)') AS names,
        other_values AS texts
    """
    if key_ids is not None:
        values = """
            arrayFilter(id -> id IN {key_ids:Array(UInt32)}, number_ids) AS ids,
            arrayFilter((value, id) -> id IN {key_ids:Array(UInt32)}, number_values, number_ids) AS numbers,
            arrayFilter(key -> key IN {keys:Array(String)}, CAST(other_keys, 'Array(String)')) AS names,
            arrayFilter((value, key) -> key IN {keys:Array(String)}, other_values, other_keys) AS texts
        """
    sql = f"""
        SELECT toUnixTimestamp64Milli(ts) AS ms, revision, {values} FROM raw
        WHERE {_RAW_IN_SPAN}
            {"AND (ms > {from_ms:Int64} OR revision >= {revision:UInt32})" if revision else ""}
            {"" if key_ids is None else "AND length(ids) + length(names) > 0"}
        ORDER BY ts, revision LIMIT {{limit:UInt32}}
    """
    asked = {"revision": revision, "keys": keys, "key_ids": key_ids or [], "limit": limit}
    parameters = _within(span, "raw") | asked
    if not stops_early:
        return bounded_table(store, sql, parameters, PAGE_BYTES, **LIMITS, max_block_size=2048)
    # ClickHouse counts bytes in its own way, which is never four times Arrow's. It stops only between
    # blocks, and one row can take a megabyte.
    stopping = {"max_result_bytes": 4 * PAGE_BYTES, "result_overflow_mode": "break", "max_block_size": 32}
    return store.table(sql, parameters, **LIMITS, **stopping)


def rollup_rows(
    store: Store,
    span: Span,
    level: str,
    buckets: int | list[int] | None,
    key_ids: list[int] | None,
    limit: int,
) -> pa.Table:
    """One row a bucket and key id, in that order.

    `buckets` is None for the level's own; or a width; or the start of each one. All are in milliseconds.
    """
    start, last, given = f"toInt64(toUnixTimestamp(ts)) * {SECOND_MS}", "max(ranked_last)", None
    if buckets is not None:
        last = "argMax(ranked_last, (ts, ranked_last))"  # A rank tells only the time of day.
    if isinstance(buckets, list):
        start = f"roundDown({start}, (SELECT groupArray(edge) FROM given))"
        given = pa.table({"edge": pa.array(buckets, pa.int64())})
    elif buckets is not None:
        start = f"intDiv({start}, {buckets:d}) * {buckets:d}"
    sql = f"""
        SELECT {start} AS ms, key_id, sum(total) AS sum, sum(points) AS count, min(low) AS min,
            max(high) AS max, reinterpretAsFloat64(toUInt64({last})) AS last, sum / count AS avg
        FROM {LEVEL_NAMED[level].table}
        WHERE {_BUCKETS_IN_SPAN}
            {"" if key_ids is None else "AND key_id IN {key_ids:Array(UInt32)}"}
        GROUP BY ms, key_id ORDER BY ms, key_id LIMIT {{limit:UInt32}}
    """
    return store.table(
        sql, _within(span, level) | {"key_ids": key_ids or [], "limit": limit}, given, **LIMITS
    )


def only_in_raw(store: Store, span: Span, level: str, key_ids: Mapping[str, int] | None) -> bool:
    """Whether one of the keys has texts, booleans or JSON in the span, and no numbers at `level`.

    None stands for all of the device's keys taken together.
    """
    named = "" if key_ids is None else "AND key_id IN {key_ids:Array(UInt32)}"
    ids = list((key_ids or {}).values())
    sql = f"""
        SELECT DISTINCT key_id FROM {LEVEL_NAMED[level].table} WHERE {_BUCKETS_IN_SPAN} {named}
        LIMIT {len(ids) or 1}
    """
    numeric = store.table(sql, _within(span, level) | {"key_ids": ids}, **LIMITS)["key_id"].to_pylist()
    others = [key for key, key_id in (key_ids or {}).items() if key_id not in numeric]
    if numeric if key_ids is None else not others:
        return False
    held = (
        "hasAny(CAST(other_keys, 'Array(String)'), {keys:Array(String)})"
        if others
        else "notEmpty(other_keys)"
    )
    sql = f"SELECT 1 FROM raw WHERE {_RAW_IN_SPAN} AND {held} LIMIT 1"
    return bool(store.rows(sql, _within(span, "raw") | {"keys": others}, **LIMITS))


def _within(span: Span, level: str) -> dict[str, object]:
    from_ms, to_ms = (min(max(ms, 0), END_OF_TIME_MS) for ms in (span.from_ms, span.to_ms))
    kept_from_ms = LEVEL_NAMED[level].kept_from_ms(span.retention_days, now_ms())
    return {
        "org": span.org,
        "device": span.device,
        "life": span.life,
        "from_ms": from_ms,
        "kept_from_ms": max(from_ms, kept_from_ms or 0),
        "to_ms": to_ms,
    }

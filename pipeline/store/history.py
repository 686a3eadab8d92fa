"""One page of a device's history, as columns."""

from typing import NamedTuple

import pyarrow as pa

from pipeline.clock import SECOND_MS
from pipeline.store.clickhouse import Store
from pipeline.store.reading import LIMITS

PAGE_BYTES = 16 << 20
"""Rows that take more than this may be fewer than were asked for, though more exist."""

_VIEWS = {"minute": "rollup_1m", "hour": "rollup_1h", "day": "rollup_1d"}
_END_OF_TIME_MS = (2**32 - 1) * SECOND_MS


class Span(NamedTuple):
    org: str
    device: str
    from_ms: int
    to_ms: int


def raw_rows(
    store: Store, span: Span, revision: int, keys: list[str], key_ids: list[int] | None, limit: int
) -> pa.Table:
    """Records in order of time and arrival, from `revision` of the first millisecond on.

    With `keys`, only their values, and only the records that have any.
    """
    number = "1" if key_ids is None else "id IN {key_ids:Array(UInt32)}"
    other = "1" if key_ids is None else "key IN {keys:Array(String)}"
    sql = f"""
        SELECT toUnixTimestamp64Milli(ts) AS ms, revision,
            arrayFilter(id -> {number}, number_ids) AS ids,
            arrayFilter((value, id) -> {number}, number_values, number_ids) AS numbers,
            arrayFilter(key -> {other}, CAST(other_keys, 'Array(String)')) AS names,
            arrayFilter((value, key) -> {other}, other_values, other_keys) AS texts
        FROM kept_raw
        WHERE org = {{org:String}} AND device = {{device:String}}
            AND ts >= fromUnixTimestamp64Milli({{from_ms:Int64}})
            AND ts < fromUnixTimestamp64Milli({{to_ms:Int64}})
            AND (ms > {{from_ms:Int64}} OR revision >= {{revision:UInt32}})
            {"" if key_ids is None else "AND length(ids) + length(names) > 0"}
        ORDER BY life, ts, revision LIMIT {{limit:UInt32}}
    """
    parameters = _within(span) | {
        "revision": revision,
        "keys": keys,
        "key_ids": key_ids or [],
        "limit": limit,
    }
    # ClickHouse counts bytes in its own way, which is never four times Arrow's.
    bounded = {"max_result_bytes": 4 * PAGE_BYTES, "result_overflow_mode": "break", "max_block_size": 2048}
    return store.table(sql, parameters, **LIMITS, **bounded)


def rollup_rows(
    store: Store, span: Span, level: str, buckets: int | list[int] | None, keys: list[str], limit: int
) -> pa.Table:
    """One row a bucket and key, in that order.

    `buckets` is None for the level's own; or a width; or the start of each one. All are in milliseconds.
    """
    rows = f"""
        SELECT toInt64(toUnixTimestamp(ts)) * {SECOND_MS} AS ms, key, sum, count, min, max, last, avg
        FROM {_VIEWS[level]}
        WHERE org = {{org:String}} AND device = {{device:String}}
            AND ts >= toDateTime(intDiv({{from_ms:Int64}} + 999, 1000))
            AND ts < toDateTime(intDiv({{to_ms:Int64}} + 999, 1000))
            {"AND key IN {keys:Array(String)}" if keys else ""}
    """
    given = pa.table({"edge": pa.array(buckets, pa.int64())}) if isinstance(buckets, list) else None
    if buckets is not None:
        start = "ms - ms % {width:Int64}"
        if given is not None:
            start = "roundDown(ms, (SELECT groupArray(edge) FROM given))"
        rows = f"""
            SELECT start AS ms, key, total AS sum, points AS count, low AS min, high AS max, newest AS last,
                total / points AS avg
            FROM (
                SELECT {start} AS start, key, sum(sum) AS total, sum(count) AS points, min(min) AS low,
                    max(max) AS high, argMax(last, ms) AS newest
                FROM ({rows}) GROUP BY start, key
            )
        """
    parameters = _within(span) | {
        "keys": keys,
        "limit": limit,
        "width": 0 if given is not None else buckets or 0,
    }
    return store.table(f"{rows} ORDER BY ms, key LIMIT {{limit:UInt32}}", parameters, given, **LIMITS)


def _within(span: Span) -> dict[str, object]:
    from_ms, to_ms = (min(max(ms, 0), _END_OF_TIME_MS) for ms in (span.from_ms, span.to_ms))
    return span._replace(from_ms=from_ms, to_ms=to_ms)._asdict()

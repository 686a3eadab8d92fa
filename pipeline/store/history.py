"""One page of a device's history, as columns.

These queries do not read the views. The caller knows the device's incarnation and its plan, and the views
would take longer to look those up, and to plan for a whole fleet, than these take to read the rows.
"""

from typing import NamedTuple

import pyarrow as pa

from pipeline.clock import SECOND_MS, now_ms
from pipeline.store.clickhouse import Store
from pipeline.store.levels import Retention
from pipeline.store.reading import END_OF_TIME_MS, LIMITS, OF_DEVICE, bounded_table, in_range, of_keys
from pipeline.store.sql import rollups
from pipeline.store.sql.key_lists import NUMBERS, keys_of, unmarked
from pipeline.store.sql.records import records
from pipeline.store.sql.state import WITH

PAGE_BYTES = 16 << 20
"""A read that `stops_early` may give fewer rows than exist, but only once they take more than this."""

_RAW_IN_SPAN = f"{OF_DEVICE} AND {in_range('raw')} AND age = 'raw'"


class Span(NamedTuple):
    org: str
    device: str
    incarnation: int
    retention: Retention
    from_ms: int
    to_ms: int


def raw_rows(
    store: Store, span: Span, revision: int, keys: list[str], limit: int, *, stops_early: bool
) -> pa.Table:
    """Records in order of time and arrival, from `revision` of the first millisecond on.

    With `keys`, only their values, and only the records that have any. Rows of over `PAGE_BYTES` raise
    `TooLarge`, unless the read `stops_early`, which is slower.
    """
    of_numbers, of_others = keys_of(unmarked("number_keys")), keys_of("other_keys")
    lists = {
        "number_names": (of_numbers, of_numbers),
        "numbers": (NUMBERS, of_numbers),
        "names": (of_others, of_others),
        "texts": ("other_values", of_others),
    }
    columns = [
        f"arrayFilter((item, key) -> {of_keys(keys)}, {items}, {names}) AS {name}"
        if keys
        else f"{items} AS {name}"
        for name, (items, names) in lists.items()
    ]
    where = _RAW_IN_SPAN
    if revision:
        where += " AND (toUnixTimestamp64Milli(ts) > {first_ms:Int64} OR revision >= {revision:UInt32})"
    if keys:
        where += " AND length(number_names) + length(names) > 0"
    sql = f"""
        {WITH} SELECT toUnixTimestamp64Milli(ts) AS ms, revision, {", ".join(lists)}
        FROM ({records(["ts", "revision", *columns], where)}) ORDER BY ts, revision LIMIT {{limit:UInt32}}
    """
    asked = {"first_ms": span.from_ms if revision else 0, "revision": revision, "keys": keys, "limit": limit}
    parameters = _within(span, "raw") | asked
    if not stops_early:
        return bounded_table(store, sql, parameters, PAGE_BYTES, **LIMITS, max_block_size=2048)
    # ClickHouse counts bytes in its own way, which is never four times Arrow's. It stops only between
    # blocks, and one row can take a megabyte.
    stopping = {"max_result_bytes": 4 * PAGE_BYTES, "result_overflow_mode": "break", "max_block_size": 32}
    return store.table(sql, parameters, **LIMITS, **stopping)


def rollup_rows(
    store: Store, span: Span, level: str, buckets: int | list[int] | None, keys: list[str], limit: int
) -> pa.Table:
    """One row a bucket and key, in that order.

    `buckets` is None for the level's own; or a width; or the start of each one. All are in milliseconds.
    """
    rows, start, given = _buckets(level, keys), f"toInt64(start) * {SECOND_MS}", None
    if buckets is not None:
        ms = f"toInt64(parts.start) * {SECOND_MS}"
        if isinstance(buckets, list):
            wider = f"roundDown({ms}, (SELECT groupArray(edge) FROM given))"
            given = pa.table({"edge": pa.array(buckets, pa.int64())})
        else:
            wider = f"intDiv({ms}, {buckets:d}) * {buckets:d}"
        rows, start = rollups.merged(rows, wider), "start"
    sql = (
        f"{WITH} SELECT {start} AS ms, key, {rollups.FIGURES} FROM ({rows}) ORDER BY ms, key LIMIT {limit:d}"
    )
    return store.table(sql, _within(span, level) | {"keys": keys}, given, **LIMITS)


def only_in_raw(store: Store, span: Span, level: str, keys: list[str]) -> bool:
    """Whether one of the keys has texts, booleans or JSON in the span, and no numbers at `level`.

    No `keys` stands for all of the device's keys taken together.
    """
    # A stored hour within the span is far quicker to find than a bucket that may be pending.
    hours = f"{OF_DEVICE} AND {in_range(level)} AND ts + 3600 <= fromUnixTimestamp64Milli({{to:Int64}})"
    stored_hours = f"SELECT key FROM hour_rollups FINAL WHERE {hours} AND points > 0 AND {of_keys(keys)}"
    for rows in (stored_hours, _buckets(level, keys)):
        sql = f"{WITH} SELECT DISTINCT key FROM ({rows}) LIMIT {len(keys) or 1}"
        numeric = store.table(sql, _within(span, level) | {"keys": keys}, **LIMITS)["key"].to_pylist()
        others = [key for key in keys if key not in numeric]
        if not others if keys else numeric:
            return False
    held = f"hasAny({keys_of('other_keys')}, {{keys:Array(String)}})" if keys else "other_keys != ''"
    sql = f"{WITH} SELECT 1 FROM ({records(['ts'], f'{_RAW_IN_SPAN} AND {held}')}) LIMIT 1"
    return bool(store.rows(sql, _within(span, "raw") | {"keys": others}, **LIMITS))


def _buckets(level: str, keys: list[str]) -> str:
    in_span = rollups.buckets(level, f"{OF_DEVICE} AND {in_range(level)}", by_place=False)
    return f"SELECT * FROM ({in_span}) WHERE {of_keys(keys)}"


def _within(span: Span, level: str) -> dict[str, object]:
    from_ms, to_ms = (min(max(ms, 0), END_OF_TIME_MS) for ms in (span.from_ms, span.to_ms))
    from_ms = max(from_ms, span.retention.kept_from_ms(level, now_ms()) or 0)
    return {
        "org": span.org,
        "device": span.device,
        "incarnation": span.incarnation,
        "from": from_ms,
        "to": to_ms,
    }

"""The state manager's table: read a device's windows, and erase by count and by age."""

import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeline.clock import SECOND_MS
from pipeline.messages.limits import check_windows_size
from pipeline.store.clickhouse import QueryFailed, Store
from pipeline.store.erasing import erase_and_wait
from pipeline.store.journal import wait_for_writes_under_way

_TRIM_COMMENT = "tidemark trim"
_WAIT_SECONDS = 60
_RECORDS_AT_ONCE = 16  # Each can hold megabytes of other keys' texts.
_QUICKLY_READ_BYTES = 32 << 20

# What `kept_events` would give, without holding any text.
_SIZE = """
    WITH (SELECT argMax((max_data, forget_seconds), set_at) FROM window_limits) AS limits
    SELECT sum(length(sizes)) AS events, sum(arraySum(sizes.3)) AS text_bytes FROM (
        SELECT arraySlice(arrayReverseSort(groupArray((ts, revision, size))), 1, limits.1) AS sizes
        FROM recent_records FINAL
        ARRAY JOIN key_ids AS key_id, arrayResize(arrayMap(length, texts), -toInt64(length(key_ids))) AS size
        WHERE {where} AND toUnixTimestamp64Milli(ts) >= toUnixTimestamp64Milli(now64(3)) - 1000 * limits.2
        GROUP BY key_id
    )
"""

# A device's records are sorted newest first, and each key is ranked across them. Devices stream through in
# the table's order, so that memory holds few at a time.
_TRIM = """
    INSERT INTO recent_records
    SELECT {closed:UInt32} + 1, org, device, life, record.1, record.2,
        arrayFilter((id, rank) -> rank <= {most:UInt32}, record.3, ranks),
        arrayFilter((number, rank) -> rank <= {most:UInt32}, record.4, arrayResize(ranks, length(record.4))),
        arrayFilter((text, rank) -> rank <= {most:UInt32}, record.5, arraySlice(ranks, length(record.4) + 1))
    FROM (
        SELECT org, device, life,
            arrayReverseSort(
                record -> (record.1, record.2), groupArray((ts, revision, key_ids, numbers, texts))
            ) AS records
        FROM recent_records FINAL
        WHERE segment <= {closed:UInt32} AND (org, device, life) NOT IN (SELECT * FROM ended_lives)
        GROUP BY org, device, life
    ) ARRAY JOIN records AS record, arrayEnumerateUniqRanked(1, records.3, 2) AS ranks
    WHERE arrayMin(ranks) <= {most:UInt32}
"""


def publish_limits(store: Store, max_data: int, forget_seconds: int) -> None:
    """The `recent` view and every erasure in the database follow these."""
    store.execute(
        "INSERT INTO window_limits (max_data, forget_seconds) SELECT {most:UInt32}, {seconds:Int64}",
        {"most": max_data, "seconds": forget_seconds},
        async_insert=0,
    )


def stored_windows(
    store: Store, org: str, device: str, life: int, key_ids: Sequence[int] | None = None, **settings: Any
) -> pa.Table:
    """`key_id`, `ts`, `value` and `text`, by key id and oldest first. Too large an answer is refused."""
    where = "org = {org:String} AND device = {device:String} AND life = {life:UInt32}"
    where += "" if key_ids is None else " AND key_id IN {key_ids:Array(UInt32)}"
    parameters = {"org": org, "device": device, "life": life, "key_ids": list(key_ids or ())}
    settings = {"max_block_size": _RECORDS_AT_ONCE, "max_threads": 1} | settings
    (size,) = store.rows(_SIZE.format(where=where), parameters, **settings)
    check_windows_size(size["events"], size["text_bytes"])
    return store.table(
        f"""
        SELECT key_id, toUnixTimestamp64Milli(kept_events.ts) AS ts, value, text FROM kept_events
        WHERE {where} ORDER BY key_id, ts, revision
        """,
        parameters,
        **settings,
    )


def small_windows(store: Store, org: str, device: str, life: int) -> pa.Table | None:
    """All of a device's windows, unless reading them would take long."""
    try:
        return stored_windows(store, org, device, life, max_bytes_to_read=_QUICKLY_READ_BYTES)
    except QueryFailed as failure:
        if failure.name == "TOO_MANY_BYTES":
            return None
        raise


def last_check_ms(store: Store) -> int:
    return _number(store, "SELECT max(checked_ms) FROM window_checks")


def trim(store: Store, now_ms: int) -> int:
    """Cut each series to its newest maxData events, and return how many went.

    Nothing is dropped before its copy is complete, and reads ignore copies. So this may die at any point,
    and may run beside inserts and beside itself.
    """
    most = _number(store, "SELECT argMax(max_data, set_at) FROM window_limits")
    closed = _number(store, "SELECT max(open_segment) FROM window_checks")
    crowded = store.rows(
        "SELECT 1 FROM recent_records GROUP BY org, device, life HAVING count() > {most:UInt32} LIMIT 1",
        {"most": most},
    )
    store.execute(
        "INSERT INTO window_checks SELECT 0, {open:UInt32}, {now:Int64}",
        {"open": closed + 2 if crowded else closed, "now": now_ms},
        async_insert=0,
    )
    if not crowded:
        return 0
    wait_for_writes_under_way(store, seconds=_WAIT_SECONDS)
    before = _events_by_segment(store)
    store.execute(
        _TRIM,
        {"closed": closed, "most": most},
        async_insert=0,
        insert_deduplicate=0,
        optimize_aggregation_in_order=1,
        max_threads=1,
        log_comment=_TRIM_COMMENT,
    )
    after = _events_by_segment(store)
    for segment in after:
        if segment <= closed:
            store.execute("ALTER TABLE recent_records DROP PARTITION {segment:UInt32}", {"segment": segment})
    copied = sum(events for segment, events in before.items() if segment <= closed)
    return max(copied - after.get(closed + 1, 0), 0)


def wait_for_trims(store: Store) -> None:
    wait_for_writes_under_way(store, _TRIM_COMMENT, math.inf)


def collect(store: Store, now_ms: int) -> int:
    """Erase the events that are older than forgetTime, and return how many went."""
    seconds = _number(store, "SELECT argMax(forget_seconds, set_at) FROM window_limits")
    expired = f"toUnixTimestamp64Milli(ts) < {now_ms - seconds * SECOND_MS}"
    if events := _number(store, f"SELECT sum(length(key_ids)) FROM recent_records WHERE {expired}"):
        erase_and_wait(store, "recent_records", expired, {})
    return events


def _events_by_segment(store: Store) -> dict[int, int]:
    rows = store.rows("SELECT segment, sum(length(key_ids)) AS events FROM recent_records GROUP BY segment")
    return {row["segment"]: row["events"] for row in rows}


def _number(store: Store, sql: str) -> int:
    ((number,),) = (row.values() for row in store.rows(sql))
    return int(number)

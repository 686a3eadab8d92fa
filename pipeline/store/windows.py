"""The state manager's table: read a device's windows, and erase by count and by age."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeline.clock import SECOND_MS
from pipeline.messages.limits import check_windows_size
from pipeline.store.clickhouse import QueryFailed, Store
from pipeline.store.compaction.claims import SETTINGS
from pipeline.store.erasing import change_and_wait, drop_partitions, erase_and_wait, holds
from pipeline.store.reading import OF_DEVICE, of_keys
from pipeline.store.sql.deletions import NEVER_DELETED
from pipeline.store.sql.key_lists import COUNTS, keys_of, marked
from pipeline.store.sql.state import COMMITTED, COMPACTED, DEVICE, WITH_LIMITS
from pipeline.store.sql.windows import MAX_DATA, windows

_RECORDS_AT_ONCE = 16  # Each can hold megabytes of other keys' texts.
_QUICKLY_READ_BYTES = 32 << 20

_EVENT = "bitShiftLeft(toUInt64(toUnixTimestamp64Milli(ts)), 21) + least(revision, 2097151)"
_EVENTS_IN_ROW = "countSubstrings(encoded_keys, '\\n') - countSubstrings(encoded_keys, '\\t')"
# Where all of a device's records have the same keys, its series are alike, and one stands for all.
_SURPLUS = f"""
    INSERT INTO surplus_events {WITH_LIMITS} SELECT * FROM (
        SELECT {DEVICE}, key, arraySlice(arrayReverseSort(groupArrayArray(events)), {MAX_DATA} + 1) AS surplus
        FROM (
            SELECT *, count() OVER device_rows AS key_lists,
                sum(length(events)) OVER device_rows AS records FROM (
                SELECT {DEVICE}, encoded_keys, groupArray({_EVENT}) AS events FROM recent_records
                WHERE {COMMITTED} AND encoded_keys != '' GROUP BY {DEVICE}, encoded_keys
            ) WINDOW device_rows AS (PARTITION BY {DEVICE}) QUALIFY records > {MAX_DATA}
        ) ARRAY JOIN if(key_lists = 1, [''], arrayFilter(key -> {COUNTS}, {keys_of("encoded_keys")})) AS key
        GROUP BY {DEVICE}, key
    ) WHERE notEmpty(surplus) AND {NEVER_DELETED}
"""
# Two numbers cost a third as much to look up as names. Equal hashes would also need the same millisecond.
_SURPLUS_EVENTS = f"""
    FROM (SELECT sipHash64({DEVICE}) AS hash, key, events FROM surplus_events) ARRAY JOIN events AS event
"""


def publish_limits(store: Store, max_data: int, forget_seconds: int) -> None:
    """The `recent` view and every erasure in the database follow these."""
    store.execute(
        "INSERT INTO window_limits (max_data, forget_seconds) SELECT {most:UInt32}, {seconds:Int64}",
        {"most": max_data, "seconds": forget_seconds},
        async_insert=0,
    )


def stored_windows(
    store: Store, org: str, device: str, incarnation: int, keys: Sequence[str] = (), **settings: Any
) -> pa.Table:
    """`key`, `ts`, `value` and `text`, by key and oldest first. Too large an answer is refused."""
    parameters = {"org": org, "device": device, "incarnation": incarnation, "keys": list(keys)}
    settings = {"max_block_size": _RECORDS_AT_ONCE, "max_threads": 1} | settings
    sizes = windows(OF_DEVICE, of_keys(keys), "length(text)")
    (size,) = store.rows(
        f"{WITH_LIMITS} SELECT count() AS events, sum(text) AS text_bytes FROM ({sizes})",
        parameters,
        **settings,
    )
    check_windows_size(size["events"], size["text_bytes"])
    return store.table(
        f"""
        {WITH_LIMITS} SELECT key, toUnixTimestamp64Milli(events.ts) AS ts, value, text
        FROM ({windows(OF_DEVICE, of_keys(keys))}) AS events ORDER BY key, ts, revision
        """,
        parameters,
        **settings,
    )


def small_windows(store: Store, org: str, device: str, incarnation: int) -> pa.Table | None:
    """All of a device's windows, unless reading them would take long."""
    try:
        return stored_windows(store, org, device, incarnation, max_bytes_to_read=_QUICKLY_READ_BYTES)
    except QueryFailed as failure:
        if failure.name == "TOO_MANY_BYTES":
            return None
        raise


def trim_is_due(store: Store, now_ms: int, period_seconds: int) -> bool:
    """Whether the last compaction inserted events, and forgetPeriod has passed since the last check."""
    checked_ms = _number(store, "SELECT max(trimmed_ms) FROM compaction_state")
    inserted = f"compaction = ({WITH_LIMITS} SELECT {COMPACTED})"
    return now_ms >= checked_ms + period_seconds * SECOND_MS and holds(store, "recent_records", inserted, {})


def trim(store: Store, now_ms: int) -> int:
    """Cut each series to its newest maxData events, and return how many went.

    Only the lists of keys are rewritten. An event that is surplus stays so whatever happens next, so this may
    die at any point, and may run beside inserts and beside itself.
    """
    store.execute(f"INSERT INTO compaction_state (trimmed_ms) SELECT {now_ms:d}", async_insert=0)
    store.execute("TRUNCATE TABLE surplus_events")
    store.execute(_SURPLUS, **SETTINGS)
    event, before = f"sipHash64({DEVICE}), {_EVENT}", _events(store, "1")
    of_one_key = f"({event}, listed) IN (SELECT hash, event, key {_SURPLUS_EVENTS} WHERE key != '')"
    for chosen, keys in (
        ("key = ''", "''"),
        ("key != ''", _without_empty(marked("encoded_keys", of_one_key))),
    ):
        if holds(store, "surplus_events", chosen, {}):
            surplus = f"({event}) IN (SELECT hash, event {_SURPLUS_EVENTS} WHERE {chosen})"
            change_and_wait(store, "recent_records", f"UPDATE encoded_keys = {keys}", surplus, {})
    store.execute("TRUNCATE TABLE surplus_events")
    _free_disk(store)
    return max(before - _events(store, "1"), 0)


def collect(store: Store, now_ms: int) -> int:
    """Erase the events that are older than forgetTime, and return how many went."""
    seconds = _number(store, "SELECT argMax(forget_seconds, set_at) FROM window_limits")
    expired = f"encoded_keys != '' AND ts < fromUnixTimestamp64Milli({max(now_ms - seconds * SECOND_MS, 0)})"
    if events := _events(store, expired):
        change_and_wait(store, "recent_records", "UPDATE encoded_keys = ''", expired, {})
        _free_disk(store)
    return events


def _without_empty(key_list: str) -> str:
    """The list, or an empty text once all its keys are marked."""
    return f"replaceRegexpOne({key_list}, '^(\\t[^\\n]*\\n)+$', '')"


def _free_disk(store: Store) -> None:
    """Drop the partitions that have no event left, and rewrite those that have lost most of their records."""
    for row in store.rows(f"""
        {WITH_LIMITS} SELECT compaction, countIf(encoded_keys != '') AS left FROM recent_records
        WHERE {COMMITTED} GROUP BY compaction HAVING 2 * left < count()
    """):
        if row["left"]:
            erase_and_wait(store, "recent_records", "encoded_keys = ''", {}, str(row["compaction"]))
        else:
            drop_partitions(store, "recent_records", f"partition = '{row['compaction']}'")


def _events(store: Store, where: str) -> int:
    return _number(store, f"SELECT sum({_EVENTS_IN_ROW}) FROM recent_records WHERE {where}")


def _number(store: Store, sql: str) -> int:
    ((number,),) = (row.values() for row in store.rows(sql))
    return int(number)

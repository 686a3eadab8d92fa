"""Move readings to `raw_records`, and work out afresh each hour and day of a device that they touch."""

from pipeline.clock import HOUR_MS
from pipeline.store.compaction.claims import Work
from pipeline.store.erasing import change_and_wait
from pipeline.store.levels import RAW_DAYS
from pipeline.store.sql.deletions import NEVER_DELETED
from pipeline.store.sql.key_lists import NUMBER_COLUMNS, PLACES, keys_of, marked, numbers_of, unmarked
from pipeline.store.sql.plans import days, raw_row_days
from pipeline.store.sql.records import IN_HEAD, hash_of_numbers, replaced
from pipeline.store.sql.state import COMMITTED, DEVICE, OPEN_FROM, WITH

DENSE_RECORDS = 1200
"""From this many records of a device in an hour, its minutes are stored."""
SLICE_NUMBERS = 16_000_000
"""About how many numbers are in memory at once."""

_HOUR = f"{DEVICE}, toStartOfHour(ts)"
_KEYS = "encoded_number_keys"
_WIDTH = f"countSubstrings({_KEYS}, '\\n')"


def list_touched_hours(work: Work) -> list[int]:
    """Share them out among slices, in the order of the tables' keys. Returns the slices' numbers."""
    moving = f"head WHERE {IN_HEAD} AND {work.moving}"
    work.claim.insert(
        "touched_hours",
        f"""
        SELECT {work.claim.token},
            intDiv(sum(weight + reread) OVER (ORDER BY {DEVICE}, hour ROWS UNBOUNDED PRECEDING),
            {SLICE_NUMBERS}),
            {DEVICE}, hour, records >= {DENSE_RECORDS}
        FROM (
            SELECT {_HOUR} AS hour, count() AS records, sum(greatest({_WIDTH}, {len(PLACES)})) AS weight
            FROM {moving} GROUP BY {DEVICE}, hour
        ) AS new LEFT JOIN (
            SELECT {DEVICE}, ts AS hour, sum(received) AS reread FROM hour_rollups FINAL
            WHERE ts >= {OPEN_FROM} OR ({DEVICE}, ts) IN (SELECT {_HOUR} FROM {moving} AND ts < {OPEN_FROM})
            GROUP BY {DEVICE}, hour
        ) AS stored USING ({DEVICE}, hour)
        WHERE {NEVER_DELETED}
        """,
    )
    rows = work.claim.store.rows(f"SELECT DISTINCT slice FROM touched_hours WHERE claim = {work.claim.token}")
    return sorted(row["slice"] for row in rows)


def touched(work: Work, where: str, start: str = "hour") -> str:
    return f"""(
        SELECT {DEVICE}, {start} FROM touched_hours
        WHERE claim = {work.claim.token} AND {where} AND {NEVER_DELETED}
    )"""


def compact_slice(work: Work, number: int) -> None:
    """Hours take the moving readings from the head, where no TTL can have removed them."""
    in_slice = f"({_HOUR}) IN {touched(work, f'slice = {number}')}"
    dense = f"({_HOUR}) IN {touched(work, f'slice = {number} AND dense')}"
    moving = f"head WHERE {IN_HEAD} AND {work.moving} AND {in_slice}"
    work.claim.insert("series_hours", _series_hours(work, moving, in_slice, dense))
    in_days = f"({DEVICE}, toStartOfDay(ts)) IN {touched(work, f'slice = {number}', 'toStartOfDay(hour)')}"
    work.claim.insert("series_days", series_days(work.segment, in_days))
    work.claim.insert(
        "raw_records",
        f"""
        SELECT {DEVICE}, ts, revision, age, toUInt64(fingerprint - {hash_of_numbers(_KEYS)}),
            {_settled_keys(work)},
            {", ".join(NUMBER_COLUMNS)}, encoded_other_keys, other_values, {dense} AS dense,
            false AS summarised,
            {work.segment},
            if(age = 'old' OR toDate(ts) < today() - {RAW_DAYS}, today(), toDate(0)) AS stored_on,
            {raw_row_days()}
        FROM {moving} ORDER BY kind, {DEVICE}, ts
        """,
    )


def series_days(compaction: int, where: str) -> str:
    """`where` chooses whole days of `hour_rollups`."""
    last_ms = "toUInt32(ts - day) * 1000 + last_ms"
    arrays = (
        f"groupArrayIf({name}, points > 0)" for name in ("total", "points", "low", "high", "last", last_ms)
    )
    return f"""
        SELECT {DEVICE}, key, toStartOfDay(ts) AS day, {", ".join(arrays)}, {compaction}, {days("day")}
        FROM hour_rollups FINAL WHERE {where} GROUP BY {DEVICE}, key, day
    """


def mark_replaced(work: Work) -> None:
    """In the rows that earlier compactions moved. Reads pass over those numbers already."""
    store, rows = work.claim.store, f"({WITH} {replaced(work.moving, f'{DEVICE}, ts, revision')})"
    earlier = f"({DEVICE}, ts, revision) IN {rows} AND compaction < {work.segment}"
    is_replaced = f"({DEVICE}, ts, revision, listed) IN ({WITH} {replaced(work.moving)})"
    for row in store.rows(f"SELECT DISTINCT _partition_id AS id FROM raw_records WHERE {earlier}"):
        change = f"UPDATE {_KEYS} = {marked(_KEYS, is_replaced)}"
        change_and_wait(store, "raw_records", change, earlier, {}, row["id"])


def _settled_keys(work: Work) -> str:
    """The numbers' keys, with a mark on those that the moving corrections replace."""
    is_replaced = f"({DEVICE}, ts, revision, listed) IN ({replaced(work.moving)})"
    corrected = f"({DEVICE}, ts, revision) IN ({replaced(work.moving, f'{DEVICE}, ts, revision')})"
    return f"""if(
        ({replaced(work.moving, "count()")}) = 0, {_KEYS},
        toLowCardinality(if({corrected}, {marked(_KEYS, is_replaced)}, {_KEYS}))
    )"""


def _series_hours(work: Work, moving: str, in_slice: str, dense: str) -> str:
    """Records that have the same keys are gathered as columns, and only those are taken apart into series."""
    columns = f"{DEVICE}, ts, revision, {_settled_keys(work)} AS key_list, {numbers_of(_KEYS)} AS numbers"
    # However many keys and corrections a device has, one group stays small enough for memory.
    piece = f"intDiv(toUInt64(ms) * length(numbers), {len(PLACES) * HOUR_MS}), revision"
    partial = "total, points, low, high, last, last_ms, received"
    return f"""
        SELECT {DEVICE}, key, hour, arraySort(times), arraySort((number, time) -> time, numbers, times),
            dense_times, dense_numbers, partial, {work.segment}, {days("minute")}, {days("hour")}
        FROM (
            SELECT {DEVICE}, {unmarked("listed")} AS key, hour,
                groupArrayArray(record_times) AS times,
                groupArrayArray(if(key = listed, column, arrayMap(number -> nan,
                column)) AS counted) AS numbers,
                groupArrayArrayIf(record_times, dense) AS dense_times,
                groupArrayArrayIf(counted, dense) AS dense_numbers
            FROM (
                SELECT {_HOUR} AS hour, key_list, dense,
                    groupArray(toUInt32(toUnixTimestamp64Milli(ts) % {HOUR_MS}) AS ms) AS record_times,
                    groupArrayForEach(numbers) AS columns
                FROM (
                    SELECT {columns}, toBool({dense}) AS dense FROM {moving}
                    UNION ALL
                    SELECT {columns}, dense FROM raw_records
                    WHERE {COMMITTED} AND {in_slice} AND NOT summarised
                ) GROUP BY {DEVICE}, hour, key_list, dense, {piece}
            ) ARRAY JOIN {keys_of("key_list")} AS listed, columns AS column
            GROUP BY {DEVICE}, key, hour
        ) AS known
        LEFT JOIN (
            SELECT {DEVICE}, key, ts AS hour, ({partial}) AS partial
            FROM partial_hours FINAL WHERE {in_slice}
        ) AS summaries USING ({DEVICE}, key, hour)
    """

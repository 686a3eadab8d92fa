"""Copy rollups, raw rows and fingerprints, in that order. `where` chooses whole devices.

Format 1 counted a corrected number beside its correction, so a bucket's `points` is what format 2 calls
`received`. An hour that is worked out from raw rows therefore replaces the copied one exactly when no row of
it is missing. Minutes need no copy, since raw rows outlast them.
"""

from pipeline.clock import DAY_MS, HOUR_MS
from pipeline.store.compaction import hours
from pipeline.store.compaction.claims import Work
from pipeline.store.format_1.sources import WITH_KEYS, key_list, key_name, key_names, of_devices
from pipeline.store.sql.key_lists import NUMBER_COLUMNS, in_columns
from pipeline.store.sql.plans import days, raw_row_days
from pipeline.store.sql.records import hash_of_numbers
from pipeline.store.sql.state import DEVICE

_BUCKET = f"{DEVICE}, key, ts, total, points, low, high, last, last_ms"
_HOUR = f"{DEVICE}, toStartOfHour(ts)"


def copy_hours(work: Work, where: str) -> None:
    work.claim.insert(
        f"hour_rollups ({_BUCKET}, kept_days, received)",
        _buckets("hours", where, HOUR_MS, f"{days('hour')}, points AS received"),
    )


def copy_days(work: Work, where: str) -> None:
    work.claim.insert(f"day_rollups ({_BUCKET}, kept_days)", _buckets("days", where, DAY_MS, days("day")))


def copy_raw_rows(work: Work, where: str) -> None:
    """They pass through the head and a compaction, which works their minutes, hours and days out afresh."""
    rows = f"""(
        SELECT *, {key_names("number_ids")} AS number_names, CAST(other_keys, 'Array(String)') AS other_names
        FROM {of_devices("raw", where)}
    )"""
    marked = "arrayMap(key -> if(last_revisions[key] > revision, concat('\\t', key), key), number_names)"
    work.claim.insert(
        f"""head (
            segment, kind, {DEVICE}, ts, revision, fingerprint, encoded_number_keys,
            {", ".join(NUMBER_COLUMNS)}, encoded_other_keys, other_values
        )""",
        f"""
        {WITH_KEYS} SELECT {work.segment}, 'reading', {DEVICE}, ts, revision, fingerprint, {key_list(marked)},
            {in_columns("number_values")}, {key_list("other_names")}, other_values
        FROM {rows} AS stored LEFT JOIN (
            SELECT {DEVICE}, ts,
                maxMap(mapFromArrays(number_names || other_names AS keys, arrayMap(key -> revision, keys)))
                    AS last_revisions
            FROM {rows} WHERE revision > 0 GROUP BY {DEVICE}, ts
        ) AS corrections USING ({DEVICE}, ts)
        SETTINGS query_plan_join_swap_table = 0
        """,
    )
    for number in hours.list_touched_hours(work):
        hours.compact_slice(work, number)


def copy_fingerprints(work: Work, where: str) -> None:
    """Of a record that came too late for `raw`, format 1 kept a fingerprint and how many numbers it had.

    It becomes a summarised row with that many marked, nameless keys, and `partial_hours` stands in for them.
    An hour that has real rows too cannot be split between the two. There the numbers stay unaccounted for,
    so that workers refuse a new record, and no compaction works the hour out from a part of it.
    """
    rows = of_devices("old_fingerprints", where, final=True)
    their_hours = f"({_HOUR}) IN (SELECT {_HOUR} FROM {rows})"
    without_rows = f"""({_HOUR}) NOT IN (
        SELECT {_HOUR} FROM raw_records WHERE {where} AND {their_hours} AND NOT summarised
    )"""
    work.claim.insert(
        "partial_hours",
        f"""
        SELECT {_BUCKET}, received, kept_days FROM hour_rollups FINAL
        WHERE {where} AND {their_hours} AND {without_rows}
        """,
    )
    zeros = ", ".join(f"0. AS {name}" for name in NUMBER_COLUMNS[:-1])
    columns = f"{DEVICE}, ts, revision, age, encoded_number_keys, more_numbers, stored_on"
    work.claim.insert(
        f"raw_records ({columns}, fingerprint_rest, summarised, compaction, kept_days)",
        f"""
        SELECT {columns}, toUInt64(fingerprint - {hash_of_numbers("encoded_number_keys")}),
            true, {work.segment}, {raw_row_days()}
        FROM (
            SELECT *, 'old' AS age, toDate(arrived_at) AS stored_on, {zeros},
                emptyArrayFloat64() AS more_numbers,
                repeat('\\t\\n', if({without_rows}, numbers, 0)) AS encoded_number_keys
            FROM {rows}
        )
        """,
    )


def _buckets(table: str, where: str, width_ms: int, more_columns: str) -> str:
    """`ranked_last` has the time of day in its highest 32 bits, and the value in its lowest 64."""
    return f"""
        {WITH_KEYS} SELECT {DEVICE}, {key_name()}, ts, total, points, low, high,
            reinterpretAsFloat64(toUInt64(ranked_last)),
            toUInt32(bitShiftRight(ranked_last, 96)) % {width_ms}, {more_columns}
        FROM {of_devices(table, where, final=True)}
    """

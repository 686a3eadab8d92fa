"""Keep an hour from being worked out from raw rows of which some have expired.

Workers refuse a reading for such an hour. But rows can also expire while an accepted reading waits in the
head, if no worker runs for days. The stored hour then stands in for all its earlier rows.
"""

from pipeline.store.compaction.claims import Work
from pipeline.store.compaction.hours import touched
from pipeline.store.erasing import change_and_wait
from pipeline.store.sql.state import COMMITTED, DEVICE, WITH

_HOUR = f"({DEVICE}, toStartOfHour(ts))"


def summarise_incomplete_hours(work: Work) -> None:
    store = work.claim.store
    at_risk = f"{_HOUR} IN {touched(work, 'toDate(hour) < today() - 1')}"  # No TTL is shorter.
    incomplete = f"""
        SELECT {DEVICE}, hour FROM (
            SELECT {DEVICE}, ts AS hour, toInt64(received) AS numbers
            FROM hour_rollups FINAL WHERE {at_risk} AND {COMMITTED}
            UNION ALL
            SELECT {DEVICE}, ts, -toInt64(received) FROM partial_hours FINAL WHERE {at_risk}
            UNION ALL
            SELECT {DEVICE}, toStartOfHour(ts), -toInt64(countSubstrings(encoded_number_keys, '\\n'))
            FROM raw_records WHERE {at_risk} AND {COMMITTED} AND NOT summarised
        ) GROUP BY ALL HAVING sum(numbers) > 0
    """
    if not store.rows(f"{WITH} {incomplete} LIMIT 1"):
        return
    # In this order, an hour stays incomplete until both steps are done.
    rows_left = f"{_HOUR} IN ({WITH} {incomplete}) AND {work.claim.holds}"
    change_and_wait(store, "raw_records", "UPDATE summarised = true", rows_left, {})
    work.claim.insert(
        "partial_hours",
        f"""
        SELECT {DEVICE}, key, ts, total, points, low, high, last, last_ms, received, kept_days
        FROM hour_rollups FINAL WHERE {_HOUR} IN ({incomplete})
        """,
    )

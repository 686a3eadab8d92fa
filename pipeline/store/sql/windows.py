"""The state manager's events, as the database has them."""

from pipeline.store.sql.key_lists import COUNTS, NUMBERS, each_value
from pipeline.store.sql.state import COMMITTED, DEVICE, NEW

MAX_DATA = "window_limits.1"
_NOT_FORGOTTEN = "ts >= fromUnixTimestamp64Milli(toUnixTimestamp64Milli(now64(3)) - 1000 * window_limits.2)"


def new_recent_records(where: str) -> str:
    """The head's, in the columns of `recent_records` that follow `compaction`."""
    return f"""
        SELECT {DEVICE}, ts, revision, concat(number_keys, other_keys) AS keys, {NUMBERS} AS numbers,
            other_values AS texts
        FROM head WHERE kind = 'reading' AND is_recent AND {NEW} AND {where}
    """


def held_events(where: str = "1") -> str:
    """`DEVICE`, `key`, `ts`, `revision`, `value` and `text` of every event that has not been erased."""
    return f"""
        SELECT {DEVICE}, key, ts, revision, value, text FROM (
            {new_recent_records(where)}
            UNION ALL
            SELECT {DEVICE}, ts, revision, keys, numbers, texts FROM recent_records
            WHERE {COMMITTED} AND keys != '' AND {where}
        ) {each_value("keys", "numbers", "texts")} WHERE {COUNTS}
    """


def windows(where: str = "1", of_keys: str = "1", text: str = "text") -> str:
    """Those of `held_events` that reads show. `text` may be an expression that takes less memory.

    Unlike a window function, GROUP BY leaves filters free to reach the index.
    """
    return f"""
        SELECT {DEVICE}, key, event.1 AS ts, event.2 AS revision, event.3 AS value, event.4 AS text FROM (
            SELECT {DEVICE}, key, arraySlice(
                arraySort(groupArray((ts, revision, value, {text}))), -toInt64(least(count(), {MAX_DATA}))
            ) AS events
            FROM ({held_events(f"{where} AND {_NOT_FORGOTTEN}")}) WHERE {of_keys} GROUP BY {DEVICE}, key
        ) ARRAY JOIN events AS event
    """

"""Each series' minutes, hours and days: those that are stored, and those that are pending.

A bucket is pending while it is open, or while the head has a late reading for it. Its stored row is then
ignored, and it is worked out from the level below. So a compaction may replace such rows at any time.
"""

from pipeline.store.sql.records import numbers
from pipeline.store.sql.state import DEVICE, NEW, OPEN_FROM

_SERIES = f"{DEVICE}, key"


def buckets(level: str, where: str = "1", *, by_place: bool) -> str:
    """`DEVICE`, `key`, `start`, `total`, `points`, `low`, `high`, `last` and `last_at` (in milliseconds).

    A range in `where` must not cut through a bucket.
    """
    pending = _pending("toStartOfDay" if level == "day" else "toStartOfHour", where)
    settled = _stored(f"{level}_rollups", f"{where} AND NOT {pending}")
    if level == "minute":
        sparse = _each(numbers(where, in_raw=f"(NOT dense OR {pending})", by_place=by_place))
        return merged(f"{sparse} UNION ALL {settled}", "toStartOfMinute(parts.start)")
    if level == "hour":
        known = _each(numbers(where, in_raw=f"NOT summarised AND {pending}", by_place=by_place))
        parts = f"{known} UNION ALL {_stored('partial_hours', f'{where} AND {pending}')}"
        return f"{merged(parts, 'toStartOfHour(parts.start)')} UNION ALL {settled}"
    hours = f"""
        SELECT * FROM ({buckets("hour", where, by_place=by_place)})
        WHERE {_pending("toStartOfDay", where, "start")}
    """
    return f"{merged(hours, 'toStartOfDay(parts.start)')} UNION ALL {settled}"


def merged(parts: str, start: str) -> str:
    """Buckets joined into wider ones. `start` gives the wider one's from `parts.start`."""
    return f"""
        SELECT {_SERIES}, {start} AS start, sum(parts.total) AS total, sum(parts.points) AS points,
            min(parts.low) AS low, max(parts.high) AS high,
            argMax(parts.last, parts.last_at) AS last, max(parts.last_at) AS last_at
        FROM ({parts}) AS parts GROUP BY {_SERIES}, start
    """


FIGURES = "total AS sum, points AS count, low AS min, high AS max, last, total / points AS avg"
"""A bucket's columns under their public names."""


def _pending(start_of: str, where: str, time: str = "ts") -> str:
    late = f"""
        SELECT {DEVICE}, {start_of}(ts) FROM head
        WHERE kind = 'reading' AND {NEW} AND ts < {OPEN_FROM} AND {where}
    """
    return f"({time} >= {start_of}({OPEN_FROM}) OR ({DEVICE}, {start_of}({time})) IN ({late}))"


def _each(numbers: str) -> str:
    return f"""
        SELECT {_SERIES}, toDateTime(ts, 'UTC') AS start, value AS total, toUInt64(1) AS points,
            value AS low, value AS high, value AS last, toUnixTimestamp64Milli(ts) AS last_at
        FROM ({numbers})
    """


def _stored(table: str, where: str) -> str:
    return f"""
        SELECT {_SERIES}, ts AS start, total, points, low, high, last, toInt64(ts) * 1000 + last_ms AS last_at
        FROM {table} FINAL WHERE {where} AND points > 0
    """

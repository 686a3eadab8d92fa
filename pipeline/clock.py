"""Time as the project counts it: epoch milliseconds, UTC."""

import re
import time
from datetime import UTC, datetime, timedelta, tzinfo

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_MS = {"s": SECOND_MS, "m": MINUTE_MS, "h": HOUR_MS, "d": DAY_MS, "w": 7 * DAY_MS, "y": 365 * DAY_MS}


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def epoch_ms(text: str, zone: tzinfo = UTC) -> int:
    """Read epoch milliseconds or ISO 8601, which is in `zone` if it names no offset. Raises `ValueError`."""
    if re.fullmatch(r"-?[0-9]+", text):
        return int(text)
    moment = datetime.fromisoformat(text)
    return (moment.replace(tzinfo=moment.tzinfo or zone) - _EPOCH) // timedelta(milliseconds=1)


def duration_ms(text: str) -> int:
    """Read a length of time such as `15m` or `1h30m`. Raises `ValueError`."""
    if not re.fullmatch(r"([0-9]{1,9}[smhdwy])+", text):
        raise ValueError(text)
    return sum(int(count) * _UNITS_MS[unit] for count, unit in re.findall(r"([0-9]+)(.)", text))


def month_of(ms: int) -> tuple[int, int]:
    """The start and the end of the UTC month that holds this moment."""
    first = datetime.fromtimestamp(ms // SECOND_MS, UTC).replace(day=1, hour=0, minute=0, second=0)
    following = (first + timedelta(days=31)).replace(day=1)
    return int(first.timestamp()) * SECOND_MS, int(following.timestamp()) * SECOND_MS

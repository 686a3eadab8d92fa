"""The four levels of history, and how long each lasts."""

from typing import NamedTuple

from pipeline.clock import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS

RAW_DAYS = 90
MINUTE_DAYS = 31
FOR_EVER_DAYS = 65_535

LEVELS = ("raw", "minute", "hour", "day")
WIDTHS_MS = {"minute": MINUTE_MS, "hour": HOUR_MS, "day": DAY_MS}


class Retention(NamedTuple):
    """The part of a plan that says how long history lasts."""

    retention_days: int | None = None
    raw_days: int = RAW_DAYS

    def days(self, level: str) -> int | None:
        """None is for ever."""
        own = {"raw": self.raw_days, "minute": MINUTE_DAYS}.get(level)
        return min(filter(None, (own, self.retention_days)), default=None)

    def horizon(self, level: str, now_seconds: int) -> int:
        """The last second whose rows have expired, or 0."""
        days = self.days(level)
        return max(now_seconds - days * 86_400, 0) if days else 0

    def kept_from_ms(self, level: str, now_ms: int) -> int | None:
        """The earliest time that has not expired. None if the level is kept for ever."""
        horizon = self.horizon(level, now_ms // SECOND_MS)
        return (horizon + 1) * SECOND_MS if horizon else None

    def outlasts(self, other: "Retention") -> bool:
        """At any level."""
        return any(
            (self.days(each) or FOR_EVER_DAYS) > (other.days(each) or FOR_EVER_DAYS) for each in LEVELS
        )

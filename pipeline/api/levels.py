"""Which level answers a read of history, and in which buckets."""

from dataclasses import dataclass
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

from pipeline.clock import DAY_MS, SECOND_MS, now_ms
from pipeline.errors import Refused
from pipeline.messages.limits import MIN_TIMESTAMP_MS
from pipeline.store.levels import LEVELS, WIDTHS_MS, Retention

_MOST_BUCKETS = 10_000
_EPOCH_DAY = date(1970, 1, 1).toordinal()


@dataclass(frozen=True)
class Range:
    from_ms: int
    to_ms: int
    now_ms: int
    retention: Retention

    def covered_by(self, level: str) -> bool:
        """A level that lasts as long as the plan has all that there is, however early the range starts."""
        days = self.retention.days(level)
        return (
            days in (None, self.retention.retention_days) or self.from_ms > self.now_ms - (days or 0) * DAY_MS
        )


def cut_off_at(level: str, retention: Retention, from_ms: int) -> int | None:
    """An answer's `kept_from`: where the level begins, if the range starts before that."""
    kept_from_ms = retention.kept_from_ms(level, now_ms())
    return kept_from_ms if kept_from_ms and from_ms < kept_from_ms else None


def automatic_level(asked: Range) -> str:
    span_ms = asked.to_ms - asked.from_ms
    for level in filter(asked.covered_by, LEVELS):
        if span_ms <= DAY_MS if level == "raw" else span_ms < _MOST_BUCKETS * WIDTHS_MS[level]:
            return level
    return "day"


@dataclass(frozen=True)
class Buckets:
    """Whole buckets that start in a range."""

    from_ms: int
    to_ms: int
    """The first one's start, and the last one's end."""
    spacing: int | list[int]
    """Their width, or the start of each."""
    name: str


def even_buckets(asked: Range, width_ms: int, name: str) -> Buckets:
    """Counted from the epoch."""
    from_ms, to_ms = (ms + -ms % width_ms for ms in (asked.from_ms, asked.to_ms))
    return Buckets(from_ms, to_ms, width_ms, f"buckets of {name}")


def local_days(asked: Range, days: int, zone: ZoneInfo) -> Buckets:
    """From midnight to midnight, be that 23 hours or 25."""
    from_ms, to_ms = (
        min(max(ms, MIN_TIMESTAMP_MS - DAY_MS), asked.now_ms + DAY_MS) for ms in (asked.from_ms, asked.to_ms)
    )
    first, last = (from_ms // DAY_MS - 1) // days, (to_ms // DAY_MS + 1) // days + 1
    midnights = (
        datetime.combine(date.fromordinal(_EPOCH_DAY + days * step), time(), zone)
        for step in range(first, last + 1)
    )
    edges = [ms for midnight in midnights if (ms := int(midnight.timestamp()) * SECOND_MS) >= from_ms]
    end_ms = next(ms for ms in edges if ms >= to_ms)
    starts = [ms for ms in edges if ms < end_ms] or [end_ms]
    return Buckets(starts[0], end_ms, starts, f"days in {zone.key}")


def level_for(asked: Range, buckets: Buckets, resolution: str) -> str:
    """The coarsest level that no bucket's edge cuts through. It is also the one that lasts longest."""
    edges = [buckets.spacing] if isinstance(buckets.spacing, int) else [*buckets.spacing, buckets.to_ms]
    offered = [level for level in LEVELS[1:] if resolution in ("auto", level)]
    fitting = [level for level in offered if not any(ms % WIDTHS_MS[level] for ms in edges)]
    if not fitting:
        source = f"whole {offered[0]}s" if offered else "raw rows: leave `resolution` out"
        raise Refused(f"{buckets.name} cannot be made from {source}")
    level = fitting[-1]
    if resolution == "auto" and not asked.covered_by(level):
        raise Refused(
            f"{buckets.name} line up only with {level}s, which are kept for "
            f"{asked.retention.days(level)} days, and `from` is earlier than that"
        )
    return level

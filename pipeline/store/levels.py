"""The four levels of history, and what each holds on disk."""

from typing import NamedTuple

import msgspec

from pipeline.clock import SECOND_MS
from pipeline.store.clickhouse import Store

RAW_DAYS = 90


class Level(NamedTuple):
    name: str
    table: str
    most_days: int | None
    """How long it lasts whatever the plan."""

    def days(self, retention_days: int | None) -> int | None:
        """How long it lasts on a plan. None is for ever."""
        return min(filter(None, (self.most_days, retention_days)), default=None)

    def horizon(self, retention_days: int | None, now_seconds: int) -> int:
        """The last second whose rows have expired, or 0."""
        days = self.days(retention_days)
        return max(now_seconds - days * 86_400, 0) if days else 0

    def kept_from_ms(self, retention_days: int | None, now_ms: int) -> int | None:
        """The earliest time that has not expired. None if the level is kept for ever."""
        horizon = self.horizon(retention_days, now_ms // SECOND_MS)
        return (horizon + 1) * SECOND_MS if horizon else None


LEVELS = (
    Level("raw", "raw", RAW_DAYS),
    Level("minute", "minutes", 31),
    Level("hour", "hours", None),
    Level("day", "days", None),
)
LEVEL_NAMED = {level.name: level for level in LEVELS}


class LevelSize(msgspec.Struct, frozen=True):
    level: str
    rows: int
    bytes: int
    oldest: int | None
    """The oldest reading's or bucket's time, in epoch milliseconds."""


def levels(store: Store) -> list[LevelSize]:
    """For all organisations, and with the rows that no read shows any more."""
    sizes = " UNION ALL ".join(
        f"""
        SELECT '{name}' AS level, count() AS rows,
            (SELECT total_bytes FROM system.tables WHERE database = currentDatabase() AND name = '{table}')
                AS bytes,
            if(rows > 0, toUnixTimestamp64Milli(toDateTime64(min(ts), 3)), NULL) AS oldest
        FROM {table}
        """
        for name, table, _ in LEVELS
    )
    found = {row["level"]: LevelSize(**row) for row in store.rows(sizes)}
    return [found[level.name] for level in LEVELS]

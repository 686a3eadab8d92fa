"""What each level holds on disk."""

import msgspec

from pipeline.store.clickhouse import Store
from pipeline.store.levels import LEVELS
from pipeline.store.sql.records import records
from pipeline.store.sql.state import WITH


class LevelSize(msgspec.Struct, frozen=True):
    level: str
    rows: int
    bytes: int
    oldest: int | None
    """The oldest reading's or bucket's time, in epoch milliseconds."""


def level_sizes(store: Store) -> list[LevelSize]:
    """For all organisations, and with the rows that no read shows any more. The head counts as raw."""
    sources = {"raw": (f"({records(['ts'])})", "'raw_records', 'head'")}
    sources |= {level: (f"{level}_rollups", f"'{level}_rollups'") for level in LEVELS[1:]}
    sizes = " UNION ALL ".join(
        f"""
        SELECT '{level}' AS level, count() AS rows, (
            SELECT sum(total_bytes) FROM system.tables
            WHERE database = currentDatabase() AND name IN ({tables})
        ) AS bytes, if(rows > 0, toUnixTimestamp64Milli(toDateTime64(min(ts), 3)), NULL) AS oldest
        FROM {rows}
        """
        for level, (rows, tables) in sources.items()
    )
    found = {row["level"]: LevelSize(**row) for row in store.rows(f"{WITH} SELECT * FROM ({sizes})")}
    return [found[level] for level in LEVELS]

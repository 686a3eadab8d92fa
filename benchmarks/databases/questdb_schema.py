"""QuestDB's table, and the views that match Tidemark's rollups."""

from collections.abc import Iterator

from benchmarks.databases.line_protocol import MEASUREMENT
from benchmarks.databases.traffic import NUMBERS, TEXT, Shape

TABLE = MEASUREMENT
VIEWS = {"minutes": ("1m", 60), "hours": ("1h", 3600), "days": ("1d", 86_400)}
"""With their buckets and the seconds in one. Each is made from the one before, which is less to read."""

# A refresh after each write, which is the default, would rewrite every device's open buckets each second.
_REFRESH = "EVERY 1m"
_AGGREGATES = ("sum", "min", "max", "last")
_PARTITION_HOURS = {"HOUR": 1, "DAY": 24, "WEEK": 7 * 24, "MONTH": 30 * 24}
_FEWEST_PARTITION_ROWS = 1_000_000


def statements(shape: Shape) -> Iterator[str]:
    yield f"""
        CREATE TABLE {TABLE} (
            ts TIMESTAMP, device SYMBOL CAPACITY {2 * shape.devices} CACHE, {TEXT} SYMBOL,
            {", ".join(f'"{key}" DOUBLE' for key in NUMBERS)}
        ) TIMESTAMP(ts) PARTITION BY {_partition(shape, shape.period_seconds)} WAL
        DEDUP UPSERT KEYS(ts, device)
    """
    source = TABLE
    for view, (bucket, seconds) in VIEWS.items():
        yield f"""
            CREATE MATERIALIZED VIEW {view} REFRESH {_REFRESH} AS (
                SELECT ts, device, {", ".join(_columns(source))} FROM {source} SAMPLE BY {bucket}
            ) PARTITION BY {_partition(shape, max(seconds, shape.period_seconds))}
        """
        source = view


def _columns(source: str) -> Iterator[str]:
    # One count serves all the keys, since every message has them all.
    yield "count() AS readings" if source == TABLE else "sum(readings) AS readings"
    for key in NUMBERS:
        for aggregate in _AGGREGATES:
            column = f"{key}_{aggregate}"
            yield f'{aggregate}("{key if source == TABLE else column}") AS {column}'


def _partition(shape: Shape, seconds_a_row: int) -> str:
    """The shortest that is as large as its docs advise, since a late row may rewrite its partition."""
    for name, hours in _PARTITION_HOURS.items():
        rows_a_device = hours * 3600 // seconds_a_row
        if rows_a_device * shape.devices >= _FEWEST_PARTITION_ROWS:
            return name
    return "YEAR"

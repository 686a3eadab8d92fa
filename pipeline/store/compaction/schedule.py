"""When to compact. Reads work through the head, so each thing that makes them slower has a limit."""

from typing import NamedTuple

from pipeline.clock import HOUR_MS, SECOND_MS
from pipeline.store.clickhouse import Store
from pipeline.store.sql.records import replaced
from pipeline.store.sql.state import COMPACTED, EMPTIED, NEW, OPEN_FROM, WITH

PERIOD_SECONDS = 300
_SEGMENT_ROWS = 10_000_000
_LATE_READINGS = 2_000_000
_HEAD_ROWS = 100_000_000
_HEAD_SEGMENTS = 32
_REPLACED_NUMBERS = 500_000


class Head(NamedTuple):
    rows: int
    new_rows: int
    late_readings: int
    replaced_numbers: int
    segments: int
    open_from_ms: int
    compacted_ms: int

    @property
    def crowded(self) -> bool:
        """Whether even the readings of open hours must leave."""
        return (
            self.rows > _HEAD_ROWS
            or self.segments >= _HEAD_SEGMENTS
            or self.replaced_numbers > _REPLACED_NUMBERS
        )

    def due(self, now_ms: int, period_seconds: float) -> bool:
        if self.crowded or self.new_rows > _SEGMENT_ROWS or self.late_readings > _LATE_READINGS:
            return True
        has_work = self.new_rows > 0 or (self.rows > 0 and now_ms >= self.open_from_ms + HOUR_MS)
        return has_work and now_ms >= self.compacted_ms + period_seconds * SECOND_MS


def measure_head(store: Store) -> Head:
    (row,) = store.rows(f"""
        {WITH} SELECT
            (SELECT count() FROM head WHERE segment > {EMPTIED}) AS rows,
            (SELECT count() FROM head WHERE {NEW}) AS new_rows,
            (SELECT count() FROM head WHERE kind = 'reading' AND {NEW} AND ts < {OPEN_FROM}) AS late_readings,
            ({replaced(columns="count()")}) AS replaced_numbers,
            {COMPACTED} - {EMPTIED} AS segments,
            toInt64({OPEN_FROM}) * 1000 AS open_from_ms,
            (SELECT max(compacted_ms) FROM compaction_state) AS compacted_ms
    """)
    return Head(**row)

"""How a file was read, and the messages that it gave."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Any

import pyarrow as pa

from pipeline.importer.chunks import RefusedRow
from pipeline.importer.spool import Spool


@dataclass
class Reading:
    messages: Spool[pa.RecordBatch]
    """In `wire.ARROW_SCHEMA`. Every record is valid, and each device's are in the file's order."""
    refusals: Spool[list[RefusedRow]]
    format: str
    place: str
    """What a refused row's `line` counts: lines, or rows in a file that has no lines."""
    time_columns: list[str]
    time_format: str
    device: str | None
    device_column: str | None
    key_column: str | None
    value_column: str | None
    notes: list[str]
    timezone: str | None = None
    """None when every time states its own offset."""
    first_ts: int | None = None
    last_ts: int | None = None
    keys: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each key, its values by type."""
    devices: int = 0
    rows: int = 0
    records: int = 0
    points: int = 0
    skipped_values: int = 0
    empty_rows: int = 0
    """Rows with a time and no value. They are not sent."""
    refused_rows: int = 0

    def refused(self) -> Iterator[RefusedRow]:
        """In the file's order."""
        return chain.from_iterable(self.refusals)

    def facts(self) -> dict[str, Any]:
        facts = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in facts.items() if not isinstance(value, Spool)}

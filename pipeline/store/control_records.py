"""What the control log has decided, as ClickHouse keeps it."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from pipeline.store.clickhouse import Store


class ControlRecord(NamedTuple):
    """A later record with the same kind, organisation, name and number replaces an earlier one."""

    kind: str
    org: str = ""
    name: str = ""
    number: int = 0
    body: str = ""
    sequence: int = 0
    at_ms: int = 0


def load_control_records(store: Store) -> list[ControlRecord]:
    """In the order in which they were decided.

    Of flows and profiles it gives only those in force, and each organisation's last removal of either.
    """
    table = store.table("""
        SELECT toString(kind), toString(org), name, number, body, sequence, toUnixTimestamp64Milli(at)
        FROM control_records FINAL
        WHERE kind NOT IN ('flow', 'profile') OR sequence IN (
            SELECT max(sequence) FROM control_records WHERE kind IN ('flow', 'profile')
            GROUP BY kind, org, name HAVING argMax(notEmpty(body), sequence)
            UNION ALL
            SELECT max(sequence) FROM control_records WHERE kind IN ('flow', 'profile') AND empty(body)
            GROUP BY kind, org
        )
        ORDER BY sequence, number
    """)
    return list(map(ControlRecord, *(column.to_pylist() for column in table.columns)))


def save_control_records(store: Store, records: Sequence[ControlRecord]) -> None:
    """All or none. Saving a record again changes nothing."""
    columns = dict(zip(ControlRecord._fields, zip(*records, strict=True), strict=True))
    at = pa.array(columns.pop("at_ms"), pa.timestamp("ms", "UTC"))
    store.insert("INSERT INTO control_records", pa.table({**columns, "at": at}))

"""Copy format 1's tables in pieces, so that memory is bounded and an interruption costs one piece."""

from collections.abc import Callable
from typing import NamedTuple

from clickhouse_connect.driver.binding import format_str

from pipeline.store.clickhouse import Store
from pipeline.store.compaction.claims import SETTINGS, Claim, Work
from pipeline.store.format_1 import history, state
from pipeline.store.format_1.progress import END, Device, Progress
from pipeline.store.format_1.tables import ASIDE

PIECE_VALUES = 16_000_000
"""About how many values a piece has. It has all that a device has in a partition, however many that is."""

_SMALL_TABLES = "small tables"


class _Table(NamedTuple):
    name: str
    subject: str
    values_in_row: str
    copy: Callable[[Work, str], None]
    by_partition: bool
    """Not where rows in different partitions bear on each other."""


class _Step(NamedTuple):
    table: _Table
    partition_id: str
    rows: int


_TABLES = (
    _Table("hours", "hourly rollups", "1", history.copy_hours, True),
    _Table("days", "daily rollups", "1", history.copy_days, True),
    _Table("raw", "raw rows", "4 + length(number_ids) + length(other_keys)", history.copy_raw_rows, True),
    _Table("old_fingerprints", "fingerprints", "4", history.copy_fingerprints, False),
    _Table("recent_records", "windows", "length(key_ids)", state.copy_windows, False),
)


def copy_all(claim: Claim, report: Callable[[str], None]) -> None:
    progress = Progress(claim)
    if progress.finished():
        return
    progress.resume()
    if _SMALL_TABLES not in progress.reached:
        report("copying organisations, devices and accounts")
        with progress.piece(_SMALL_TABLES) as work:
            state.copy_small_tables(work)
    steps = [step for table in _TABLES for step in _steps(claim.store, table)]
    all_rows, rows_done = sum(step.rows for step in steps), 0
    for table, partition_id, rows in steps:
        name = f"{table.name} {partition_id}"
        if (after := progress.reached.get(name)) != END:
            scope = f"_partition_id = '{partition_id}'" if partition_id else "1"
            ends = _piece_ends(claim.store, table, f"{scope} AND {_between(after, END)}")
            for place, last in enumerate(ends):
                share = (rows_done + rows * place // len(ends)) / all_rows
                report(f"copying {table.subject}, {int(100 * share)}% of {all_rows:,} rows done")
                with progress.piece(name, last) as work:
                    table.copy(work, f"{scope} AND {_between(after, last)}")
                after = last
        rows_done += rows
    progress.finish()


def _steps(store: Store, table: _Table) -> list[_Step]:
    rows = store.rows(f"""
        SELECT {"partition_id" if table.by_partition else "''"} AS id, sum(rows) AS size FROM system.parts
        WHERE database = currentDatabase() AND table = '{ASIDE}{table.name}' AND active AND rows > 0
        GROUP BY id HAVING size > 0 ORDER BY id
    """)
    return [_Step(table, row["id"], row["size"]) for row in rows]


def _piece_ends(store: Store, table: _Table, where: str) -> list[Device]:
    rows = store.rows(
        f"""
        SELECT max((org, device)) AS last FROM (
            SELECT org, device,
                sum(size) OVER (ORDER BY org, device ROWS UNBOUNDED PRECEDING) - size AS before
            FROM (
                SELECT org, device, sum({table.values_in_row}) AS size FROM {ASIDE}{table.name}
                WHERE {where} GROUP BY org, device
            )
        ) GROUP BY intDiv(before, {PIECE_VALUES}) ORDER BY last
        """,
        **SETTINGS,
    )
    return [*(Device(*row["last"]) for row in rows[:-1]), END]


def _between(after: Device | None, last: Device) -> str:
    return f"{_past(after) if after else '1'} AND NOT {'0' if last == END else _past(last)}"


def _past(place: Device) -> str:
    """Spelled out, since a comparison of tuples would not use the index."""
    org, device = map(format_str, place)
    return f"(org > {org} OR org = {org} AND device > {device})"

"""Carry a store of release 0.1.0 over to format 2. No other package knows its tables.

Every step may be interrupted, and the next run carries on. All writes of rows are made under a compaction's
claim, so of two runs at once only the later one writes. docs/upgrading.md describes it.
"""

import time
from collections.abc import Callable, Sequence

from pipeline.errors import Unavailable
from pipeline.logs import UPGRADE_PROGRESS
from pipeline.settings import Settings
from pipeline.store.catalog import table_names
from pipeline.store.clickhouse import NO_SCHEMA, QueryFailed, Store
from pipeline.store.compaction.claims import Claim
from pipeline.store.format_1 import copying, journal, progress, tables
from pipeline.store.running_writes import COMPACTION, running_writes

SUCCESSORS = ("0008_tables", "0009_rollups")
"""The migrations whose tables the upgrade fills."""

_STATEMENT_SECONDS = 86_400
_QUIET_SECONDS = 10
_POLL_SECONDS = 0.1
# What a run meets when another has renamed or dropped a table first.
_LOST_RACE = NO_SCHEMA | {"TABLE_ALREADY_EXISTS", "TABLE_IS_DROPPED", "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO"}
_MOST_LOST_RACES = 5


def upgrade(settings: Settings, create_tables: Sequence[str], report: Callable[[str], None]) -> None:
    """`create_tables` are the statements of `SUCCESSORS`. On return no table of format 1 remains."""
    store = Store(settings.model_copy(update={"clickhouse_timeout": _STATEMENT_SECONDS}))
    lost_races = 0

    def tell(step: str) -> None:
        report(UPGRADE_PROGRESS + step)

    while tables.remain(table_names(store)):
        claim = None
        try:
            tables.stop_old_writers(store)
            # A claim needs some of the new tables. Those whose names are still taken come later.
            _run(store, create_tables)
            progress.create_table(store)
            claim = Claim(store)
            tell("finishing the old workers' batches")
            journal.finish_batches(claim)
            tables.set_aside(store)
            _run(store, create_tables)
            copying.copy_all(claim, tell)
            tell("dropping the old tables")
            tables.drop(store)
        except (QueryFailed, Unavailable) as failure:
            lost_races += 1
            if claim and not store.rows(f"SELECT 1 WHERE {claim.holds}"):
                tell("waiting for another `tidemark migrate`, which has taken over")
                _wait_for_other_run(store)
            elif getattr(failure, "name", "") not in _LOST_RACE or lost_races > _MOST_LOST_RACES:
                raise


def _run(store: Store, statements: Sequence[str]) -> None:
    for statement in statements:
        store.execute(statement)


def _wait_for_other_run(store: Store) -> None:
    """Until it has finished, or seems to have died."""
    seen = time.monotonic()
    while tables.remain(table_names(store)) and time.monotonic() < seen + _QUIET_SECONDS:
        if running_writes(store, COMPACTION):
            seen = time.monotonic()
        time.sleep(_POLL_SECONDS)

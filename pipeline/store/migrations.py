"""Numbered migrations, from schemas/clickhouse."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from clickhouse_connect.driver.binding import quote_identifier

from pipeline.errors import Refused
from pipeline.resources import SCHEMAS
from pipeline.settings import Settings
from pipeline.store import format_1
from pipeline.store.catalog import table_names
from pipeline.store.clickhouse import NO_SCHEMA, QueryFailed, Store
from pipeline.store.format_1 import tables as old_tables
from pipeline.store.replicas import catch_up, replicated, require_right_server
from pipeline.store.views import VIEWS, outdated_views

FOLDER = SCHEMAS / "clickhouse"

# Never replicated: each replica is migrated by itself. Release 0.1.0 made this table without checksums.
_LEDGER = (
    """
    CREATE TABLE IF NOT EXISTS migrations (
        number UInt32, name String, applied_at DateTime('UTC') DEFAULT now()
    ) ENGINE = ReplacingMergeTree ORDER BY number SETTINGS fsync_after_insert = 1, fsync_part_directory = 1
    """,
    "ALTER TABLE migrations ADD COLUMN IF NOT EXISTS checksum String",
)
_COMMENT = r"--[^\n]*|/\*.*?\*/"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`(?:[^`\\]|\\.)*`"""
_STATEMENT = re.compile(f"(?:{_COMMENT}|{_QUOTED}|[^;])+", re.DOTALL)


class Migration(NamedTuple):
    number: int
    name: str
    checksum: str
    """The SHA-256 of the file's text."""
    statements: list[str]
    """Each can be run again, so an interrupted migration is simply repeated."""


def known() -> list[Migration]:
    return [_read(path) for path in sorted(FOLDER.glob("*.sql"))]


def pending(store: Store) -> list[Migration]:
    """Raises `Refused` when a later release has migrated this store, or an applied file has changed."""
    applied, migrations = _applied(store), known()
    if max(applied, default=0) > migrations[-1].number:
        raise Refused(
            f"the store's schema is at migration {max(applied)}, and this release knows "
            f"{migrations[-1].number}: upgrade Tidemark"
        )
    for each in migrations:
        if applied.get(each.number, "") not in ("", each.checksum):
            raise Refused(
                f"migration {each.name} has changed since it was applied to {store.database}: "
                "put the original file back, and make the change in a new migration"
            )
    return [
        each._replace(statements=list(map(replicated, each.statements))) if store.replica else each
        for each in migrations
        if each.number not in applied
    ]


def require_current(store: Store) -> None:
    waiting, advice = pending(store), "run `tidemark migrate`"
    names = table_names(store)
    if old_tables.remain(names):
        raise Refused(
            f"database {store.database} is not yet upgraded from format 1: {advice}, and let it finish"
        )
    if waiting:
        raise Refused(f"database {store.database} lacks migration {waiting[0].name}: {advice}")
    if missing := VIEWS.keys() - names:
        raise Refused(f"database {store.database} lacks the view {min(missing)}: {advice}")
    require_right_server(store)


def preview(settings: Settings) -> dict[str, list[str]]:
    """The statements that `migrate` would run, under headings."""
    store, server = Store(settings), Store(settings, in_database=False)
    steps = {each.name: each.statements for each in _without_format_1(pending(store))}
    if old_tables.remain(table_names(server)):
        steps = {"Format 1's tables are set aside, copied and dropped. That SQL is not shown.": []} | steps
    views = outdated_views(server)
    return steps | ({"views": views} if views else {})


def migrate(settings: Settings, report: Callable[[str], None] = lambda _: None) -> list[Migration]:
    """Create the database if need be, and return the migrations that were applied.

    `report` is given lines of progress, if the work may take long.
    """
    store, server = Store(settings), Store(settings, in_database=False)
    require_right_server(server)
    waiting, applied = pending(store), _applied(store)
    lacking_checksum = [each for each in known() if applied.get(each.number) == ""]
    if waiting or lacking_checksum:
        server.execute(f"CREATE DATABASE IF NOT EXISTS {quote_identifier(store.database)}")
        for statement in _LEDGER:
            store.execute(statement)
    _record(store, lacking_checksum)
    needed = _without_format_1(waiting)
    superseded = [each for each in waiting if each not in needed]
    if old_tables.remain(table_names(store)):
        _apply(store, superseded)  # Release 0.1.0 was interrupted while it made the store.
        tables = [
            statement for each in needed if each.name in format_1.SUCCESSORS for statement in each.statements
        ]
        format_1.upgrade(settings, tables, report)
    else:
        _record(store, superseded)
    _apply(store, needed)
    for statement in outdated_views(store):
        store.execute(statement)
    catch_up(store)
    return needed


def _without_format_1(migrations: Sequence[Migration]) -> list[Migration]:
    """A new store only records those, since nothing that they make would remain."""
    return [each for each in migrations if each.name not in old_tables.MIGRATIONS]


def _apply(store: Store, migrations: Sequence[Migration]) -> None:
    for migration in migrations:
        for statement in migration.statements:
            store.execute(statement)
        _record(store, [migration])


def _read(path: Path) -> Migration:
    """A statement ends at a semicolon outside quotes and comments, or at the end of the file."""
    text = path.read_text(encoding="utf-8")
    statements = [
        piece for piece in _STATEMENT.findall(text) if re.sub(_COMMENT, "", piece, flags=re.DOTALL).strip()
    ]
    return Migration(int(path.name[:4]), path.stem, hashlib.sha256(text.encode()).hexdigest(), statements)


def _applied(store: Store) -> dict[int, str]:
    """Checksums by migration number. One that was never recorded is empty."""
    try:
        rows = store.rows("SELECT * FROM migrations FINAL")
    except QueryFailed as failure:
        if failure.name not in NO_SCHEMA:
            raise
        return {}
    return {row["number"]: row.get("checksum", "") for row in rows}


def _record(store: Store, migrations: Sequence[Migration]) -> None:
    if migrations:
        store.execute(
            """
            INSERT INTO migrations (number, name, checksum, applied_at)
            SELECT number, name, checksum, ifNull(first_applied, now()) FROM (
                SELECT each.1 AS number, each.2 AS name, each.3 AS checksum
                FROM (SELECT arrayJoin({migrations:Array(Tuple(UInt32, String, String))}) AS each)
            ) AS given LEFT JOIN (
                SELECT number, minOrNull(applied_at) AS first_applied FROM migrations GROUP BY number
            ) AS earlier USING number
            """,
            {"migrations": [(each.number, each.name, each.checksum) for each in migrations]},
            async_insert=0,
        )

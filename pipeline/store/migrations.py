"""Numbered migrations, from schemas/clickhouse."""

import re
from typing import NamedTuple

from clickhouse_connect.driver.binding import quote_identifier

from pipeline.errors import Refused
from pipeline.resources import SCHEMAS
from pipeline.settings import Settings
from pipeline.store.clickhouse import NO_SCHEMA, QueryFailed, Store
from pipeline.store.replicas import catch_up, replicated, require_right_server

# Never replicated: each replica is migrated by itself.
_LEDGER = """
CREATE TABLE IF NOT EXISTS migrations (number UInt32, name String, applied_at DateTime('UTC') DEFAULT now())
ENGINE = ReplacingMergeTree ORDER BY number SETTINGS fsync_after_insert = 1, fsync_part_directory = 1
"""


class Migration(NamedTuple):
    number: int
    name: str
    statements: list[str]
    """Each can be run again, so an interrupted migration is simply repeated."""


def known() -> list[Migration]:
    return [
        Migration(int(path.name[:4]), path.stem, re.split(r";\s*\n", path.read_text())[:-1])
        for path in sorted((SCHEMAS / "clickhouse").glob("*.sql"))
    ]


def pending(store: Store) -> list[Migration]:
    """Raises `Refused` when a later release has migrated this store."""
    try:
        applied = {row["number"] for row in store.rows("SELECT number FROM migrations")}
    except QueryFailed as failure:
        if failure.name not in NO_SCHEMA:
            raise
        applied = set()
    migrations = known()
    if max(applied, default=0) > migrations[-1].number:
        raise Refused(
            f"the store's schema is at migration {max(applied)}, and this release knows "
            f"{migrations[-1].number}: upgrade Tidemark"
        )
    return [
        each._replace(statements=list(map(replicated, each.statements))) if store.replica else each
        for each in migrations
        if each.number not in applied
    ]


def require_current(store: Store) -> None:
    if waiting := pending(store):
        raise Refused(f"database {store.database} lacks migration {waiting[0].name}: run `tidemark migrate`")
    require_right_server(store)


def migrate(settings: Settings) -> list[Migration]:
    """Create the database if need be, and return the migrations that were applied."""
    store, server = Store(settings), Store(settings, in_database=False)
    require_right_server(server)
    if waiting := pending(store):
        server.execute(f"CREATE DATABASE IF NOT EXISTS {quote_identifier(store.database)}")
        store.execute(_LEDGER)
    for number, name, statements in waiting:
        for statement in statements:
            store.execute(statement)
        store.execute(
            "INSERT INTO migrations (number, name) SELECT {number:UInt32}, {name:String}",
            {"number": number, "name": name},
            async_insert=0,
        )
    catch_up(store)
    return waiting

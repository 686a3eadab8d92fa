"""ClickHouse's BACKUP and RESTORE. They run in the background, since they may outlast any request."""

import time
import uuid
from typing import Any, NamedTuple

from clickhouse_connect.driver.binding import quote_identifier

from pipeline.errors import Refused
from pipeline.store.clickhouse import QueryFailed, Store
from pipeline.store.erasing import holds
from pipeline.store.format_1 import tables as old_tables
from pipeline.store.sql.accounts import checkpoints
from pipeline.store.sql.state import WITH

_POLL_SECONDS = 0.1

# Whatever changes one table now and another later also changes one of these.
_MARKS = (
    f"{WITH} SELECT sum(cityHash64(note)) FROM ({checkpoints()})",
    "SELECT max(closed), max(compacted), max(plans_applied) FROM compaction_state",
    "SELECT max(sequence) FROM control_records WHERE kind IN ('org', 'deletion')",
    "SELECT through, stage = 'erasing' FROM device_purges FINAL ORDER BY through DESC LIMIT 1",
)
_WRITTEN_BY_SET_UP = {
    "migrations",
    "control_records",
    "checkpoints",
    "window_limits",
    "compaction_state",
    "head",
}


class Progress(NamedTuple):
    files: int
    """Written so far. ClickHouse writes none before it has chosen the parts of every table."""
    size_bytes: int
    done: bool


class Job:
    """Raises `Refused`, in ClickHouse's words, when it fails."""

    def __init__(self, store: Store, statement: str, *settings: str) -> None:
        self._store, self._id = store, f"tidemark-{uuid.uuid4()}"
        try:
            store.execute(f"{statement} SETTINGS {', '.join((f'id = {self._id!r}', *settings))} ASYNC")
        except QueryFailed as failure:
            raise Refused(str(failure)) from None

    def progress(self) -> Progress:
        rows = self._store.rows(
            "SELECT toString(status) AS status, error, num_files, total_size FROM system.backups "
            "WHERE id = {id:String}",
            {"id": self._id},
        )
        if not rows:
            raise Refused("ClickHouse restarted before it had finished")
        status, error, files, size_bytes = rows[0].values()
        if status.endswith(("FAILED", "CANCELLED")):
            raise Refused(error.partition("DB::Exception: ")[2].partition("\n")[0] or status)
        return Progress(files, size_bytes, status in ("BACKUP_CREATED", "RESTORED"))

    def wait(self) -> Progress:
        while not (progress := self.progress()).done:
            time.sleep(_POLL_SECONDS)
        return progress


def start_backup(store: Store, destination: str, base: str | None) -> Job:
    """Places are in ClickHouse's own syntax, such as `Disk('backups', 'monday')`."""
    statement = f"BACKUP DATABASE {quote_identifier(store.database)} TO {destination}"
    return Job(store, statement, *([f"base_backup = {base}"] if base else []))


def restore(server: Store, source: str, saved_as: str) -> Progress:
    """Replaces a database that `migrate` has only just made, and refuses any other."""
    database = quote_identifier(server.database)
    if _was_used(server):
        raise Refused(f"database {server.database} is in use: restore into a new one, or drop it first")
    drop(server)
    return Job(server, f"RESTORE DATABASE {quote_identifier(saved_as)} AS {database} FROM {source}").wait()


def drop(server: Store) -> None:
    server.execute(f"DROP DATABASE IF EXISTS {quote_identifier(server.database)} SYNC")


def marks(store: Store) -> list[Any]:
    """Equal at two moments only if the tables agreed with each other all the time between."""
    return list(map(store.rows, _MARKS))


def _was_used(server: Store) -> bool:
    filled = server.rows(
        """
        SELECT name FROM system.tables
        WHERE database = {database:String} AND engine NOT LIKE '%View' AND engine != 'Null'
            AND ifNull(total_rows, 1) > 0
        """,
        {"database": server.database},
    )
    names, database = {row["name"] for row in filled}, quote_identifier(server.database)
    signs_of_use = {
        "head": "kind != 'checkpoint'",
        "control_records": (
            "kind NOT IN ('topic', 'homes', 'spread', 'owner') AND (kind, org) != ('org', 'default')"
        ),
    }
    for name in names:
        role = old_tables.WRITTEN_BY_SET_UP.get(name, name)
        if role not in _WRITTEN_BY_SET_UP:
            return True
        if role in signs_of_use and holds(server, f"{database}.{name}", signs_of_use[role], {}):
            return True
    return False

"""`tidemark backup`, `restore` and `analyst-role`."""

from contextlib import closing
from typing import Annotated

from rich.filesize import decimal
from typer import Argument, Option

from pipeline.cli.options import Org
from pipeline.errors import Conflict
from pipeline.settings import Settings

_PLACE = "In ClickHouse's syntax, such as \"File('monday')\", \"Disk('backups', 'monday')\" or \"S3(...)\"."


def backup(
    destination: Annotated[str, Argument(help=_PLACE)],
    base: Annotated[str | None, Option(help="An earlier backup: copy only what it lacks.")] = None,
) -> None:
    """Have ClickHouse back the store up. Workers pause until it has chosen the files to copy."""
    from pipeline.admin.backups import back_up
    from pipeline.broker.topics import Topics
    from pipeline.control.log import ControlLog
    from pipeline.store.clickhouse import Store
    from pipeline.store.migrations import require_current

    settings = Settings.load()
    store = Store(settings)
    require_current(store)
    with closing(ControlLog(settings, store)) as control:
        saved = back_up(control, Topics(settings), store, destination, base)
    print(f"Backed up {store.database}: {saved.files:,} files, {decimal(saved.size_bytes)}.")


def restore(
    source: Annotated[str, Argument(help=_PLACE)],
    database: Annotated[
        str | None, Option(help="The database's name in the backup, if it had another.")
    ] = None,
) -> None:
    """Restore a backup into a database that is missing or unused. No worker may be running."""
    from pipeline.broker.topics import Topics
    from pipeline.store import backups
    from pipeline.store.clickhouse import Store

    settings = Settings.load()
    if Topics(settings).has_workers():
        raise Conflict("workers are running: stop them first, or use `tidemark up --workers 0`")
    server = Store(settings, in_database=False)
    restored = backups.restore(server, source, database or server.database)
    print(f"Restored {server.database}: {restored.files:,} files, {decimal(restored.size_bytes)}.")
    print("Now run `tidemark migrate`, then start the workers and the API; or restart `tidemark up`.")


def analyst_role(org: Org = "default") -> None:
    """Print the SQL for a ClickHouse role that reads one organisation, and changes nothing."""
    from pipeline.control.state import ControlState
    from pipeline.store import analysts
    from pipeline.store.clickhouse import Store
    from pipeline.store.control_records import load_control_records
    from pipeline.store.migrations import require_current

    store = Store(Settings.load())
    require_current(store)
    ControlState.of(load_control_records(store)).org(org)
    for statement in analysts.analyst_role(store.database, org):
        print(f"{statement};")

"""`tidemark backup`, `restore` and `analyst-role`."""

from contextlib import closing
from typing import Annotated

from rich.filesize import decimal
from typer import Argument, Option, echo

from pipeline.cli.options import Org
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
    """Restore a backup into a database that is missing or unused, and migrate it. Stop the workers first."""
    from pipeline.admin import restoring

    copied, has_later_changes = restoring.restore(Settings.load(), source, database, echo)
    print(f"Restored {copied.files:,} files, {decimal(copied.size_bytes)}.")
    if not has_later_changes:
        print(
            "Kafka no longer has the backup's control topic, so later changes are missing. Before you let "
            "clients in, repeat every revocation of a key or token, and every deletion of a device."
        )
    print("Now start the workers and the API, or restart `tidemark up`.")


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
    for statement in analysts.analyst_role(store, org):
        print(f"{statement};")

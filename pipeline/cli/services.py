"""The commands that work on Kafka and ClickHouse themselves: `migrate`, `worker` and `spread`."""

import asyncio
import logging
import os
from typing import Annotated

import typer

from pipeline.cli import runtime
from pipeline.errors import TidemarkError
from pipeline.logs import start_logging
from pipeline.settings import Settings


def migrate(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the SQL, and change nothing.")] = False,
) -> None:
    """Create or upgrade the topics and tables."""
    from pipeline.admin.setup import set_up
    from pipeline.store.migrations import preview

    settings = Settings.load()
    start_logging(settings)
    if dry_run:
        for heading, statements in preview(settings).items():
            print(f"-- {heading}")
            for statement in statements:
                print(f"{statement.strip()}\n;\n")  # On a line of its own, since a comment may come last.
        return
    for migration in set_up(settings, typer.echo):
        print(f"Applied {migration.name}")
    print("Topics and tables are up to date.")


def worker() -> None:
    """Store messages from Kafka in ClickHouse. Run more of them to share the partitions."""
    runtime.use_one_core()
    runtime.reuse_freed_memory()
    from pipeline.worker.main import run_worker

    settings = Settings.load()
    start_logging(settings)
    log, status = logging.getLogger(__name__), 0
    try:
        asyncio.new_event_loop().run_until_complete(run_worker(settings))
    except TidemarkError as error:
        log.error("%s", error)
        status = 2
    except BaseException:
        log.exception("the worker has crashed")
        status = 1
    os._exit(status)  # Faust's threads would keep the process alive.


def spread() -> None:
    """Spread devices' homes over all partitions of the messages topic, after some were added."""
    from pipeline.admin.spreading import spread_homes
    from pipeline.broker.topics import Topics
    from pipeline.control.log import ControlLog
    from pipeline.store.clickhouse import Store
    from pipeline.store.migrations import require_current

    settings = Settings.load()
    require_current(store := Store(settings))
    print(
        f"Devices have {spread_homes(ControlLog(settings, store), Topics(settings), store)} home partitions."
    )

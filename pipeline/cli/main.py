"""The `tidemark` command. Each subcommand loads its libraries when it runs, so that help is quick."""

import logging
import sys
from typing import Annotated

import typer

from pipeline.cli import (
    dead_letters,
    demo,
    devices,
    exporting,
    flows,
    importing,
    operating,
    orgs,
    reading,
    serve,
    services,
    simulate,
    sql,
    status,
    up,
    watch,
)
from pipeline.errors import Refused, TidemarkError

app = typer.Typer(
    help="A telemetry store for device fleets, on Kafka, Faust and ClickHouse.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tidemark {version('tidemark')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


RUN, SEND, READ, MANAGE = "Run", "Send", "Read", "Manage"

app.command(rich_help_panel=RUN)(up.up)
app.command(rich_help_panel=RUN)(demo.demo)
app.command(rich_help_panel=RUN)(services.migrate)
app.command(rich_help_panel=RUN)(services.worker)
app.command(rich_help_panel=RUN)(serve.serve)
app.command(rich_help_panel=SEND)(simulate.simulate)
app.command("import", rich_help_panel=SEND)(importing.import_file)
app.command(rich_help_panel=READ)(reading.latest)
app.command(rich_help_panel=READ)(reading.history)
app.command(rich_help_panel=READ)(reading.recent)
app.command(rich_help_panel=READ)(watch.watch)
app.command(rich_help_panel=READ)(exporting.export)
app.command(rich_help_panel=READ)(sql.sql)
app.command(rich_help_panel=MANAGE)(status.status)
app.command(rich_help_panel=MANAGE)(reading.usage)
app.add_typer(orgs.app, name="org", rich_help_panel=MANAGE)
app.add_typer(devices.app, name="device", rich_help_panel=MANAGE)
app.add_typer(flows.app, name="flow", rich_help_panel=MANAGE)
app.add_typer(dead_letters.app, name="dead-letters", rich_help_panel=MANAGE)
app.command(rich_help_panel=MANAGE)(services.spread)
app.command(rich_help_panel=MANAGE)(operating.backup)
app.command(rich_help_panel=MANAGE)(operating.restore)
app.command(rich_help_panel=MANAGE)(operating.analyst_role)


def main() -> None:
    logging.getLogger().addHandler(logging.NullHandler())  # A failure is told once, in the line below.
    try:
        app(prog_name="tidemark")
    except TidemarkError as error:
        print(f"tidemark: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Refused) else 1)
    except ModuleNotFoundError as error:
        if error.name != "duckdb":
            raise
        print('tidemark: the importer is not installed: run pip install ".[import]"', file=sys.stderr)
        sys.exit(2)

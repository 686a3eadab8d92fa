"""`tidemark import`."""

import csv
import io
import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from pipeline.cli.options import AsJson, Org
from pipeline.errors import Refused, Unavailable
from pipeline.settings import Settings
from pipeline.store.levels import Retention

if TYPE_CHECKING:
    from pipeline.importer.reading import Reading
    from pipeline.store.receipts import Receipt

Text = str | None
Texts = list[str] | None


def _reading(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="How to read the file", show_default=False)


def import_file(
    file: Annotated[Path, Argument(help="CSV, TSV, JSON, Parquet or Avro, gzipped or not; - for stdin.")],
    device: Annotated[Text, _reading("ID", "The device of every row.")] = None,
    device_column: Annotated[Text, _reading("COLUMN", "The column that names each row's device.")] = None,
    time_column: Annotated[Texts, _reading("COLUMN", "The times. Twice for a date and a time.")] = None,
    time_format: Annotated[Text, _reading("FORMAT", "strftime codes, or `excel` for day numbers.")] = None,
    timezone: Annotated[Text, _reading("ZONE", "Of times without an offset. UTC if not given.")] = None,
    key_column: Annotated[Text, _reading("COLUMN", "In a long file, the column of keys.")] = None,
    value_column: Annotated[Text, _reading("COLUMN", "In a long file, the column of values.")] = None,
    missing: Annotated[Texts, _reading("VALUE", "A value that stands for no value. Repeats.")] = None,
    ignore: Annotated[Texts, _reading("COLUMN", "A column or key to leave out. Repeats.")] = None,
    text: Annotated[Texts, _reading("COLUMN", "A column or key to keep as text. Repeats.")] = None,
    number: Annotated[Texts, _reading("COLUMN", "A column or key to read as numbers. Repeats.")] = None,
    decimal: Annotated[Text, _reading(".|,", "The decimal mark.")] = None,
    delimiter: Annotated[Text, _reading("CHAR", "The separator, or `tab`.")] = None,
    header_line: Annotated[int | None, _reading("N", "The line of the column names; 0 for none.")] = None,
    encoding: Annotated[str, _reading("NAME", "Such as cp1252 or utf-16. UTF-8 if not given.")] = "utf-8-sig",
    org: Org = "default",
    dry_run: Annotated[bool, Option("--dry-run", help="Say how the file reads, and send nothing.")] = False,
    refused: Annotated[
        Path | None, Option(metavar="FILE", help="List all refused rows here, as CSV.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Load a file of readings. Exit status: 0 all in, 1 some rows refused, 2 nothing sent."""
    from pipeline.importer import report
    from pipeline.importer.options import Options
    from pipeline.importer.reader import read_file
    from pipeline.store.receipts import Receipt

    options = Options(
        device=device,
        device_column=device_column,
        time_columns=time_column or (),
        time_format=time_format,
        timezone=timezone,
        key_column=key_column,
        value_column=value_column,
        missing=missing or (),
        ignore=ignore or (),
        text=text or (),
        number=number or (),
        decimal=decimal,
        delimiter="\t" if delimiter in ("tab", "\\t") else delimiter,
        header_line=header_line,
        encoding=encoding,
    )
    if refused and refused.resolve() == file.resolve():
        raise Refused("--refused would overwrite the file itself")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that temporary files are removed.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A key may be in any script, whatever the locale.

    def say(*lines: str) -> None:
        print(*lines, sep="\n", file=sys.stderr if as_json else sys.stdout, flush=True)

    settings = Settings.load()
    retention, notes = _retention(settings, org, dry_run)
    with ExitStack() as stack:
        with _progress_bar() as progress:
            reading = stack.enter_context(read_file(file, options, org, retention, progress))
        reading.notes += notes
        say(*report.description(reading))
        if refused:
            _write_refusals(reading, refused)
        outcome = Receipt()
        if dry_run:
            say(report.forecast(reading))
        elif reading.records:
            outcome = _load(reading, settings)
            say(*report.summary(reading, outcome))
        totals = report.totals(reading, outcome)
        if as_json:
            rows = [row._asdict() for row in islice(reading.refused(), report.SHOWN_REFUSALS)]
            print(json.dumps({"dry_run": dry_run, **totals, "refused_rows": rows, "file": reading.facts()}))
    if not reading.records:
        raise Refused("nothing was sent: no row has both a good time and a value")
    raise Exit(1 if totals["refused"] else 0)


def _retention(settings: Settings, org: str, dry_run: bool) -> tuple[Retention, list[str]]:
    """The organisation's plan. A dry run does without a store, and gives a note instead."""
    from pipeline.control.log import ControlLog
    from pipeline.store.clickhouse import Store

    if dry_run and not (settings.kafka and settings.clickhouse):
        return Retention(), ["The plan's retention is not checked: no store is set up."]
    try:
        with closing(ControlLog(settings, Store(settings))) as control:
            return control.sync().org(org).retention, []
    except Unavailable as error:
        if dry_run:
            return Retention(), [f"The plan's retention is not checked: {error}"]
        raise Refused(f"nothing was sent: {error}") from None


def _load(reading: "Reading", settings: Settings) -> "Receipt":
    from pipeline.importer.sending import send, wait_until_stored
    from pipeline.ingest.producer import Producer
    from pipeline.store.clickhouse import Store
    from pipeline.store.receipts import new_receipt

    def warn(line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    receipt, again = new_receipt(), "Run the import again: nothing is stored twice."
    try:
        with _progress_bar() as progress:
            messages = send(reading, Producer(settings=settings), receipt, progress)
            return wait_until_stored(Store(settings), receipt, messages, progress, warn)
    except Unavailable as error:
        raise Unavailable(f"{error}. {again}") from None
    except KeyboardInterrupt:
        warn(f"Interrupted. {again}")
        raise


def _write_refusals(reading: "Reading", path: Path) -> None:
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(chain([(reading.place, "reason", "detail")], reading.refused()))
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1, visible=False)

        def show(stage: str, share: float) -> None:
            if bar.tasks[0].description != stage:
                bar.reset(task, description=stage, visible=True)
            bar.update(task, completed=share)

        yield show

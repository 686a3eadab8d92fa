"""`tidemark export`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Literal

from typer import Argument, Option

from pipeline.cli.options import Org
from pipeline.cli.reading import kept_from_note
from pipeline.cli.times import From, To, api_time
from pipeline.clock import now_ms
from pipeline.errors import Refused, TidemarkError, Unavailable

_FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}


def export(
    file: Annotated[Path, Argument(help="Where to write; - is standard output.", dir_okay=False)] = Path("-"),
    device: Annotated[str | None, Option(help="One device. Default: all of the organisation's.")] = None,
    key: Annotated[list[str] | None, Option(help="Only this key. Repeats.")] = None,
    start: From = None,
    end: To = None,
    resolution: Annotated[Literal["raw", "minute", "hour", "day"], Option(help="The level.")] = "raw",
    kind: Annotated[
        Literal["csv", "jsonl", "parquet"] | None,
        Option("--format", help="Default: by the file's extension, or csv on standard output."),
    ] = None,
    org: Org = "default",
) -> None:
    """Write history as CSV, JSON Lines or Parquet."""
    import httpx

    from pipeline.cli.client import Api, org_path

    to_stdout = file == Path("-")
    chosen = kind or ("csv" if to_stdout else _FORMATS.get(file.suffix.lower()))
    if chosen is None:
        raise Refused(f"{file} does not end in .csv, .jsonl or .parquet: give --format")
    if to_stdout and chosen == "parquet" and sys.stdout.isatty():
        raise Refused("Parquet is not text: name a file, or redirect the output")
    now = now_ms()
    query = {"format": chosen, "resolution": resolution, "device": device, "key": key}
    query |= {"from": api_time(start, now), "to": api_time(end, now)}
    with Api().stream("GET", f"{org_path(org)}/history", query) as answer, _output(file) as output:
        try:
            output.writelines(answer.iter_bytes())
        except httpx.TransportError as error:
            outcome = "what was written is incomplete" if to_stdout else f"{file} was not written"
            raise Unavailable(f"the export was cut short, and {outcome}: {error}") from None
    if kept_from := answer.headers.get("Tidemark-Kept-From"):
        print(kept_from_note(resolution, int(kept_from)), file=sys.stderr)


@contextmanager
def _output(file: Path) -> Iterator[IO[bytes]]:
    if file == Path("-"):
        yield sys.stdout.buffer
        return
    try:
        if file.exists() and not file.is_file():  # A pipe or a device must not be replaced.
            with file.open("wb") as output:
                yield output
        else:
            with _whole_or_not_at_all(file.resolve()) as output:
                yield output
    except OSError as error:
        raise TidemarkError(f"cannot write {file}: {error.strerror}") from None


@contextmanager
def _whole_or_not_at_all(file: Path) -> Iterator[IO[bytes]]:
    partial = file.with_name(f".{file.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as output:
            yield output
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)

"""Read a whole file into messages that are ready to send, and say how it was read.

The first pass surveys the file; types and times are then decided for all of it; the second pass converts and
validates. Each leaves its result in a temporary folder, so the file is read once and memory holds one chunk.
"""

import codecs
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from pipeline.clock import now_ms
from pipeline.errors import Refused
from pipeline.importer.chunks import Chunk, Source
from pipeline.importer.converting import Converter
from pipeline.importer.local_time import LocalClock
from pipeline.importer.names import listed
from pipeline.importer.options import Options
from pipeline.importer.reading import Reading
from pipeline.importer.roles import Roles, find_roles
from pipeline.importer.sources import open_source
from pipeline.importer.spool import Spool
from pipeline.importer.survey import Survey, Surveyed
from pipeline.store.levels import Retention

_DEFAULT_RETENTION = Retention()

_HOPELESS_ROWS = 100_000

Progress = Callable[[str, float], None]
"""Takes the name of a stage, and the share of it that is done."""


@contextmanager
def read_file(
    path: Path,
    options: Options,
    org: str = "default",
    retention: Retention = _DEFAULT_RETENTION,
    progress: Progress = lambda stage, share: None,
) -> Iterator[Reading]:
    """The path `-` is standard input. Raises `Refused` for a file that reads in two ways, or in none."""
    options.check()
    with TemporaryDirectory(prefix="tidemark-import-") as folder:
        try:
            reading = _read(
                open_source(path, options, Path(folder)), options, org, retention, Path(folder), progress
            )
        except UnicodeError as error:
            encoding = codecs.lookup(options.encoding).name.removesuffix("-sig")
            raise Refused(
                f"the file is not {encoding} text ({getattr(error, 'reason', error)}): "
                "give its --encoding, such as cp1252 or utf-16"
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise Refused(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
        yield reading


def _read(
    source: Source, options: Options, org: str, retention: Retention, folder: Path, progress: Progress
) -> Reading:
    clock = LocalClock(options.timezone, source.time_heading)
    surveyed = Spool[Surveyed](folder / "surveyed")
    first = _first_rows(source)
    survey = Survey(source, find_roles(first, options), options)
    for chunk in chain([first], source.chunks):
        surveyed.append(survey.add(chunk))
        progress("Reading", chunk.progress)

    survey.keys_named(options.ignore, "--ignore")
    time_format = survey.times.decide()
    as_text, as_number = (
        survey.keys_named(options.text, "--text"),
        survey.keys_named(options.number, "--number"),
    )
    notes = source.notes + _role_notes(survey.roles, options, list(survey.unread))
    notes += survey.types.decide(list(survey.keys), as_text, as_number)
    notes += clock.settle_repeated_hours((_series_times(survey, rows) for rows in surveyed), source.place)

    roles = survey.roles
    reading = Reading(
        format=source.format,
        place=source.place,
        time_columns=roles.time,
        time_format=time_format,
        device=options.device,
        device_column=roles.device if options.device is None else None,
        key_column=roles.key,
        value_column=roles.value,
        notes=notes,
        messages=Spool(folder / "messages"),
        refusals=Spool(folder / "refusals"),
    )
    converter = Converter(reading, survey, clock, org, retention, now_ms())
    for done, rows in enumerate(surveyed, 1):
        converter.add(rows)
        progress("Checking", done / len(surveyed))
    converter.finish()
    surveyed.discard()
    return reading


def _first_rows(source: Source) -> Chunk:
    """The first chunk that has rows, which show the columns' roles."""
    refused = []
    for chunk in source.chunks:
        refused += chunk.refused
        if len(chunk.line):
            chunk.refused = refused
            return chunk
        if len(refused) > _HOPELESS_ROWS:
            break
    if refused:
        line, _, detail = min(refused)
        raise Refused(f"no row can be read; {source.place} {line}: {detail}")
    raise Refused("the file has no rows of data")


def _series_times(survey: Survey, rows: Surveyed) -> pl.DataFrame:
    series = pl.DataFrame({"device": rows.device, "key": rows.key}).hash_rows()
    return survey.times.read(rows.times).with_columns(line=rows.line, series=series)


def _role_notes(roles: Roles, options: Options, unread: list[str]) -> list[str]:
    notes = []
    if roles.device and options.device is not None:
        notes.append(f"--device takes the place of column {roles.device!r}.")
    if unread:
        notes.append(f"Only keys and values are read, and not {listed(unread)}.")
    return notes

"""CSV, TSV and their kin. DuckDB finds the separator.

The standard library splits the rows, because it alone accounts for every line: the columnar readers pass
over empty lines, or let a stray quote swallow the rows after it.
"""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, repeat
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, Mask, as_numpy, offsets_of, owners
from pipeline.errors import Refused
from pipeline.importer import duckdb_connection
from pipeline.importer.chunks import CHUNK_BYTES, STEP_ROWS, Chunk, RefusedRow, Source
from pipeline.importer.header import Header, Rows, column_names, find_header, timed_rows
from pipeline.importer.options import Options
from pipeline.messages.limits import MAX_MESSAGE_BYTES, Reason

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_SAMPLE_LINES = 500
_SNIFFED_LINES = 50
_ROWS = pa.list_(pa.string())
_PADDING = "\0\x1a" + "".join(filter(str.isspace, map(chr, range(0x3001))))
_SPREADSHEET_ERROR = r"^#(#+|[A-Z/0]+[!?]?)$"


def read_delimited(path: Path, head: str, options: Options, scratch: Path) -> Source:
    csv.field_size_limit(MAX_MESSAGE_BYTES)
    lines = list(islice(io.StringIO(head), _SAMPLE_LINES + (options.header_line or 0)))
    delimiter = options.delimiter or _separator(lines, options, scratch)
    header = find_header(_sample(lines, delimiter), options)
    return Source(
        f"text separated by {_SEPARATORS.get(delimiter, repr(delimiter))}",
        "line",
        _chunks(path, delimiter, header, options),
        typed=False,
        notes=header.notes,
        time_heading=header.time_heading,
    )


def _sample(lines: list[str], delimiter: str) -> Rows:
    return {
        int(line): cells
        for rows, starts, _ in _split(iter(lines), delimiter)
        for line, row in zip(starts, rows.to_pylist(), strict=True)
        if any(cells := [cell.strip() for cell in row])
    }


def _separator(lines: list[str], options: Options, scratch: Path) -> str:
    """DuckDB's choice, unless another sets more times apart: `10:00;2,5` is two columns either way."""
    lines = [line for line in lines if line.strip()][-_SNIFFED_LINES:]  # Titles come first.
    (sample := scratch / "sample.csv").write_text("".join(lines), "utf-8")
    query = """SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = true,
        null_padding = true) WHERE len(Columns) > 1"""
    sniffed = []
    with duckdb_connection.connect() as connection, suppress(duckdb.InvalidInputException):
        sniffed = [str(found) for (found,) in connection.execute(query, [str(sample)]).fetchall()]

    def times(delimiter: str) -> int:
        rows = {line: row for line, row in _sample(lines, delimiter).items() if len(row) > 1}
        return len(timed_rows(rows, options)[1])

    best = max([*sniffed, *",;\t|"] if sniffed else _SEPARATORS, key=times)
    if not sniffed and not times(best):
        raise Refused("found no columns: if the file is a table, name its separator with --delimiter")
    return best


def _split(lines: Iterator[str], delimiter: str) -> Iterator[tuple[pa.ListArray, Ints, list[RefusedRow]]]:
    """Rows of cells, the line on which each starts, and the lines whose quotes are broken."""
    lines = map(str.removeprefix, lines, repeat("\ufeff"))  # Files that were joined each bring their mark.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    parts: list[pa.ListArray] = []
    starts: list[Ints] = []
    refused: list[RefusedRow] = []
    size = 0
    while True:
        first, fault = reader.line_num + 1, None
        step: list[list[str]] = []
        try:
            step.extend(islice(reader, STEP_ROWS))
        except csv.Error as error:
            fault = error
        parts.append(rows := pa.array(step, _ROWS))
        heights = np.ones(len(rows), np.int64)
        if reader.line_num + 1 - first != len(rows):
            breaks = as_numpy(pc.count_substring_regex(rows.values, r"\r\n|\r|\n"))
            np.add.at(heights, as_numpy(pc.list_parent_indices(rows)), breaks)
        edges = first + offsets_of(heights)
        starts.append(edges[:-1])
        if fault:
            detail = f"the quotes that open on line {edges[-1]} are broken ({fault})"
            refused += [
                RefusedRow(n, Reason.UNDECODABLE, detail) for n in range(edges[-1], reader.line_num + 1)
            ]
        size += rows.nbytes + (1024 if fault else 0)
        ended = not step and not fault
        if ended or size >= CHUNK_BYTES:
            yield pa.concat_arrays(parts), np.concatenate(starts), refused
            parts, starts, refused, size = [], [], [], 0
        if ended:
            return


def _chunks(path: Path, delimiter: str, header: Header, options: Options) -> Iterator[Chunk]:
    size = path.stat().st_size
    with path.open("rb") as raw, io.TextIOWrapper(raw, options.encoding, newline="") as file:
        for rows, line, refused in _split(file, delimiter):
            progress = raw.tell() / size
            cells = _Cells(rows)
            data = (line >= header.data_line) & (cells.filled > 0) & ~cells.comments(header.time_place)
            refused = [row for row in refused if row.line >= header.data_line]
            # A logger that restarts, or an export of several tables, writes a header again.
            start = 0
            for again in [*np.flatnonzero(data & cells.headers(header)), len(rows)]:
                chunk = cells.chunk(start + np.flatnonzero(data[start:again]), line, header, progress)
                chunk.refused += refused
                yield chunk
                start, refused = again + 1, []
                if again < len(rows):
                    header = header.again(column_names(rows[again].as_py()))


class _Cells:
    """Rows of any width."""

    def __init__(self, rows: pa.ListArray) -> None:
        self._text = pc.utf8_trim(rows.values, _PADDING)
        if b"=" in rows.values.buffers()[2].to_pybytes():  # `="007"` keeps a spreadsheet off the zeros.
            self._text = pc.replace_substring_regex(self._text, '^="([^"]*)"$', r"\1")
        self._start = as_numpy(rows.offsets)[:-1]
        self._width = as_numpy(rows.value_lengths())
        used = np.flatnonzero(as_numpy(pc.binary_length(self._text)))
        row = owners(self._width)[used]
        self.filled = np.zeros(len(rows), np.int64)
        """Each row's width without the empty cells at its end."""
        np.maximum.at(self.filled, row, used - self._start[row] + 1)

    def column(self, place: int, rows: Ints | slice = slice(None)) -> pa.Array:
        return self._text.take(pa.array(self._start[rows] + place, mask=self._width[rows] <= place))

    def comments(self, time_place: int) -> Mask:
        marked = as_numpy(pc.starts_with(self.column(0), "#").fill_null(False))
        rows = np.flatnonzero(marked)
        is_data = pc.or_kleene(
            pc.match_substring_regex(self.column(0, rows), _SPREADSHEET_ERROR),
            pc.match_substring_regex(self.column(time_place, rows), r"^\d"),
        )
        marked[rows] = ~as_numpy(is_data.fill_null(False))
        return marked

    def headers(self, header: Header) -> Mask:
        return as_numpy(pc.equal(self.column(header.time_place), header.time_name).fill_null(False))

    def chunk(self, rows: Ints, line: Ints, header: Header, progress: float) -> Chunk:
        fits = (self._width[rows] >= header.least_width) & (self.filled[rows] <= len(header.names))
        refused = [
            RefusedRow(
                n,
                Reason.INVALID,
                f"the row has {width} field{'s' * (width != 1)}, and the table {len(header.names)}",
            )
            for n, width in zip(line[rows[~fits]].tolist(), self._width[rows[~fits]].tolist(), strict=True)
        ]
        rows = rows[fits]
        columns = {name: self.column(place, rows) for place, name in enumerate(header.names) if name}
        return Chunk(line[rows], progress, columns, refused=refused)

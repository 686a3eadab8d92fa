"""Find a table's column names among the titles, details and units that stand above its data."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise

from pipeline.errors import Refused
from pipeline.importer.names import is_time_name, plain_name
from pipeline.importer.options import Options
from pipeline.importer.time_formats import is_epoch, is_written_time

_NUMBER = re.compile(r"[-+−]?[\d.,]*\d([eE][-+]?\d+)?")
_UNIT = re.compile(
    r"[\[(].*[\])]|[°%].*|.*/[hsm][²³23]?|[kmMhµ]?(W|Wh|V|A|Pa|Hz|m|g|s|bar)|ppm|lux|-|TS|RN|Deg ?[CF]"
)
_UNNAMED = "column {}"

Rows = dict[int, list[str]]
"""Rows that are not empty, by line."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    """One for each field. A field that is not to be read has an empty name."""
    least_width: int
    data_line: int
    time_place: int
    time_name: str | None = None
    """The header's cell above the times, by which it is known if it comes again."""
    time_heading: str = ""
    notes: list[str] = field(default_factory=list)

    def again(self, names: list[str]) -> "Header":
        """The header from here on, after one more row of names."""
        same = len(names) == len(self.names) and all(
            old in ("", new) for old, new in zip(self.names, names, strict=True)
        )
        return self if same else replace(self, names=names, least_width=len(names))


def find_header(rows: Rows, options: Options) -> Header:
    if not rows:
        raise Refused("the file has no rows")
    place, timed = timed_rows(rows, options)
    numeric = _numeric_places(timed or rows, place)
    width = Counter(map(len, (timed or rows).values())).most_common(1)[0][0]

    def has_numbers(row: list[str]) -> bool:
        return any(_NUMBER.fullmatch(cell) for at, cell in enumerate(row) if at in numeric)

    if options.header_line is not None:
        line = options.header_line
        if line and line not in rows:
            raise Refused(f"--header-line: line {line} is empty")
    else:
        # Details above the table can hold a time too, but not the table's numbers beside it.
        anchors = [n for n, row in (timed or rows).items() if has_numbers(row)] or list(timed)
        above = {n: row for n, row in rows.items() if n not in timed and n < min(anchors, default=2)}
        if not timed:
            above = above or dict([next(iter(rows.items()))])
        scores = {
            n: _score(row[:width], place, has_numbers(row), options)
            for n, row in above.items()
            if len(row) > 1
        }
        line = max((n for n in scores if scores[n]), key=lambda n: (scores[n], n), default=0)

    below = {n: row for n, row in rows.items() if n > line}
    data_line = next((n for n, row in below.items() if n in timed or has_numbers(row)), line + 1)
    data = [row for n, row in below.items() if n in timed] or list(below.values())
    cells = rows.get(line, [""] * width)
    notes = [f"The column names are on line {line}." if line else "No line has column names."]
    if passed := [n for n in rows if n < data_line and n != line]:
        notes.append(f"Not data: line{'s' * (len(passed) > 1)} {_ranges(passed)}.")

    counts_rows = _is_row_number([row[0] for row in data])
    if counts_rows and not timed and len(cells) == width - 1 and any(row[-1] for row in data):
        # The times are in a form that needs --time-format, so only their name shows where they are.
        place = next((at + 1 for at, cell in enumerate(cells) if is_time_name(cell)), 0)
    counts_rows &= place > 0
    is_shifted = len(cells) == width - 1 and (counts_rows or (place > 0 and is_time_name(cells[place - 1])))
    if is_shifted and not any(is_time_name(cell) for cell in cells[place : place + 1]):
        cells = ["", *cells]  # R writes no name above its row names.
    names = column_names(cells)
    if counts_rows and line and cells[0] in ("", "#"):
        names[0] = ""
        notes.append("The first column only numbers the rows, and is left out.")

    least_width = max((at + 1 for at, cell in enumerate(cells) if cell), default=width)
    if sum(len(row) < least_width for row in data) >= max(3, len(data) / 10):
        least_width = place + 1
        notes.append("Many rows are shorter than the header: their last columns are taken to be empty.")
    time_name = cells[place] if timed and place < len(cells) else ""
    heading = [row[place] for n, row in rows.items() if line <= n < data_line and place < len(row)]
    return Header(names, least_width, data_line, place, time_name or None, " ".join(heading), notes)


def column_names(cells: list[str]) -> list[str]:
    """A distinct name for each cell of a header. The second `power` is `power_2`."""
    wanted = [" ".join(cell.split()) or _UNNAMED.format(at + 1) for at, cell in enumerate(cells)]
    wanted[0] = wanted[0].removeprefix("# ")
    taken, seen, names = set(wanted), Counter[str](), []
    for name in wanted:
        seen[name] += 1
        while seen[name] > 1 and f"{name}_{seen[name]}" in taken:
            seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def timed_rows(rows: Rows, options: Options) -> tuple[int, Rows]:
    """The field that most often holds a time, and the rows in which it does."""
    votes = Counter[int]()
    lines: dict[int, list[int]] = {}
    for line, row in rows.items():
        for place, cell in enumerate(row):
            if weight := 2 if is_written_time(cell, options.time_format) else is_epoch(cell):
                votes[place] += weight
                lines.setdefault(place, []).append(line)
    if not votes:
        return 0, {}
    place = votes.most_common(1)[0][0]
    return place, {line: rows[line] for line in lines[place]}


def _numeric_places(rows: Rows, time_place: int) -> set[int]:
    counts = Counter(at for row in rows.values() for at, cell in enumerate(row) if _NUMBER.fullmatch(cell))
    return {at for at, count in counts.items() if count * 2 >= len(rows)} - {time_place}


def _score(row: list[str], time_place: int, has_numbers: bool, options: Options) -> float:
    """How much a row looks like names. Groups, types and units repeat themselves; names do not."""
    asked = {plain_name(name) for name in options.time_columns}
    names_time = any(is_time_name(cell) or plain_name(cell) in asked for cell in row if cell)
    if has_numbers and not names_time:  # Numbered channels, or data whose time is broken.
        return 0 if re.search(r"\d", "".join(row[time_place : time_place + 1])) else 0.25
    distinct = set(row) - {""}
    return sum(0.5 if _UNIT.fullmatch(cell) else 1 for cell in distinct) + 0.75 * names_time


def _is_row_number(cells: list[str]) -> bool:
    return all(cell.isdecimal() and len(cell) < 12 for cell in cells) and all(
        int(after) == int(before) + 1 for before, after in pairwise(cells)
    )


def _ranges(lines: list[int]) -> str:
    firsts = [n for n in lines if n - 1 not in lines]
    lasts = [n for n in lines if n + 1 not in lines]
    return ", ".join(str(a) if a == b else f"{a}–{b}" for a, b in zip(firsts, lasts, strict=True))

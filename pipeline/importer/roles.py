"""Which columns give a row's time, its device and, in a long file, its key and value."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import Refused
from pipeline.importer import names
from pipeline.importer.chunks import Chunk
from pipeline.importer.names import is_time_name, listed, plain_name
from pipeline.importer.options import Options
from pipeline.importer.time_formats import CLOCK, is_epoch, is_written_time
from pipeline.importer.typed import by_type, texts_of_json
from pipeline.messages.points import Points

_SAMPLE_ROWS = 50
_MIDNIGHT = r"[T ]00:00(:00(\.0+)?)?$"
"""What spreadsheets and databases add to a date."""


@dataclass(frozen=True)
class Roles:
    time: list[str]
    device: str | None
    key: str | None
    value: str | None

    def columns(self) -> set[str]:
        return {*self.time, *filter(None, [self.device, self.key, self.value])}


def column_of(chunk: Chunk, name: str) -> pa.Array:
    """A column that has a role. JSON's strings and numbers both come as plain text."""
    if name in chunk.columns:
        column = chunk.columns[name]
        return _text_of_union(column) if pa.types.is_union(column.type) else column
    member = chunk.member(name)
    return pc.coalesce(texts_of_json(member), pc.if_else(pc.equal(member, "null"), None, member))


def _text_of_union(column: pa.UnionArray) -> pa.Array:
    """Null where a value is a list or an object."""
    rows = np.arange(len(column))
    texts = [
        replace(
            part,
            value=pa.nulls(len(part), pa.string())
            if pa.types.is_nested(part.value.type)
            else part.value.cast(pa.string()),
        )
        for part in by_type(Points(rows, rows, column))
    ]
    return Points.merged(texts).value


def text_of(chunk: Chunk, name: str) -> pa.Array:
    try:
        return column_of(chunk, name).cast(pa.string())
    except pa.ArrowException:
        raise Refused(f"column {name!r} does not hold text") from None


def time_of(chunk: Chunk, roles: Roles) -> pa.Array:
    """The time column, or its parts with a space between them."""
    first, *rest = roles.time
    if not rest:
        return column_of(chunk, first)
    date = pc.replace_substring_regex(text_of(chunk, first), _MIDNIGHT, "")
    return pc.binary_join_element_wise(date, *(text_of(chunk, name) for name in rest), " ")


def find_roles(chunk: Chunk, options: Options) -> Roles:
    """Go by the options, and otherwise by the names and the first rows of the file."""
    columns = chunk.names()
    time = [_named(name, columns, "--time-column") for name in options.time_columns]
    device = options.device_column and _named(options.device_column, columns, "--device-column")
    key = options.key_column and _named(options.key_column, columns, "--key-column")
    value = options.value_column and _named(options.value_column, columns, "--value-column")
    if not value and set(columns) >= names.ROLLUP:
        raise Refused(
            "this is an export of rollups, whose rows are sums and counts and not readings: export the raw "
            "level instead, or give --key-column key --value-column avg to import each average as a reading"
        )
    ignored = {name.casefold() for name in options.ignore}
    free = [
        name for name in columns if name not in (*time, device, key, value) and name.casefold() not in ignored
    ]

    device = device or _first_of(names.DEVICE, free)
    time = time or _time_columns(chunk, [name for name in free if name != device], options)
    if not device and options.device is None:
        raise Refused(
            f"say whose readings these are: give --device ID, or --device-column ({listed(columns)})"
        )
    if not key and not any(len(each.row) for each in chunk.values + chunk.json_values):
        key, value = _long_columns([name for name in free if name not in (*time, device)])
    return Roles(time, device or None, key or None, value or None)


def _named(wanted: str, columns: list[str], option: str) -> str:
    for form in (str, str.casefold, plain_name):
        if len(found := [name for name in columns if form(name) == form(wanted)]) == 1:
            return found[0]
    raise Refused(f"{option}: no column is called {wanted!r}. The file has {listed(columns)}")


def _first_of(known: Iterable[str], columns: list[str]) -> str | None:
    plain = {plain_name(name): name for name in reversed(columns)}
    return next((plain[name] for name in known if name in plain), None)


def _time_columns(chunk: Chunk, columns: list[str], options: Options) -> list[str]:
    looks = {name: _looks(chunk, name, options) for name in columns[:2000]}
    timed = [name for name, kind in looks.items() if kind in ("moment", "date")]
    counted = [name for name, kind in looks.items() if kind == "epoch"]
    named = [name for name in timed + counted if is_time_name(name)]
    best = _first_of(names.TIME, named) or next(iter(named + timed), None) or _first_of(names.TIME, columns)
    best = best or next((name for name in counted if name == columns[0]), None)
    if best is None:
        raise Refused(f"found no column of times: name it with --time-column ({listed(columns)})")
    clocks = [name for name, kind in looks.items() if kind == "clock"]
    date = _first_of(["date", "day"], columns)
    if date and best in clocks:
        parts = [date, best]
    elif looks.get(best) == "date" and clocks:
        parts = [best, _first_of(names.TIME, clocks) or clocks[0]]
    elif looks.get(best) == "date" and (hour := _first_of(["hour"], columns)):
        raise Refused(
            f"{best!r} has only dates: give --time-column for it and for {hour!r}, with a --time-format "
            "such as '%Y-%m-%d %H'"
        )
    else:
        return [best]
    return parts + [name for name, kind in looks.items() if kind == "half"][:1]


def _looks(chunk: Chunk, name: str, options: Options) -> str | None:
    """What most of a column's first values are, if they have to do with time."""
    column = column_of(chunk, name)
    if pa.types.is_timestamp(column.type):
        return "moment"
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        return None
    cells = [str(cell) for cell in column.drop_null()[:_SAMPLE_ROWS].to_pylist() if cell != ""]
    written = [cell for cell in cells if is_written_time(cell, options.time_format)]
    has_clock = any(":" in (bare := re.sub(_MIDNIGHT, "", cell)) or len(bare) > 12 for cell in written)
    # With dots, only its name tells a clock from a date.
    dotted = plain_name(name) == "time" and _first_of(["date"], chunk.names())
    counts = {
        "clock": sum(
            bool(CLOCK.fullmatch(cell.replace(".", ":", 2) if dotted and ":" not in cell else cell))
            for cell in cells
        ),
        "moment" if has_clock else "date": len(written),
        "epoch": sum(map(is_epoch, cells)),
        "half": sum(cell.upper() in ("AM", "PM") for cell in cells),
    }
    return next((kind for kind, count in counts.items() if count and count * 2 >= len(cells)), None)


def _long_columns(columns: list[str]) -> tuple[str | None, str | None]:
    if names.INFLUX_KEY in columns and names.INFLUX_VALUE in columns:
        return names.INFLUX_KEY, names.INFLUX_VALUE
    key, value = _first_of(["entityid"], columns), _first_of(["state"], columns)  # Home Assistant
    if key and value:
        return key, value
    key, value = _first_of(names.KEY, columns), _first_of(["value"], columns)
    rest = [name for name in columns if name not in (key, value) and not name.startswith("column ")]
    if key and value and all(plain_name(name) in names.ABOUT_VALUE for name in rest):
        return key, value
    return None, None

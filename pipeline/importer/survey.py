"""The first pass: take each chunk apart, and gather what is needed to decide types and times."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, as_numpy
from pipeline.errors import Refused
from pipeline.importer.cell_types import Cells, CellTypes
from pipeline.importer.chunks import Chunk, Entries, RefusedRow, Source
from pipeline.importer.names import INFLUX_EXTRAS, INFLUX_VALUE
from pipeline.importer.options import Options
from pipeline.importer.roles import Roles, text_of, time_of
from pipeline.importer.times import TimeColumn, Times
from pipeline.importer.typed import Values, by_type, texts_of_json
from pipeline.messages.points import Points

MAX_FILE_KEYS = 200_000


@dataclass
class Surveyed:
    line: Ints
    device: pa.Array
    key: Ints | None
    """Each row's key, in a long file."""
    times: Times
    values: Values
    cells: Cells
    """Text whose type is not decided yet."""
    envelopes: pa.StructArray | None
    refused: list[RefusedRow]


class Survey:
    def __init__(self, source: Source, roles: Roles, options: Options) -> None:
        self.roles = roles
        self.times = TimeColumn(options.time_format, source.time_heading, source.place)
        self.types = CellTypes(options, source.place)
        self.keys: dict[str, int] = {}
        self.unread: dict[str, None] = {}
        """The other columns of a long file."""
        self._is_typed = source.typed
        self._options = options
        self._ignored = {name.casefold() for name in options.ignore}
        self._retyped = {name.casefold() for name in (*options.number, *options.text)}
        self._seen: set[str] = set()
        self._tags: dict[tuple[str, int, str], str] = {}
        self._own_devices: set[str] = set()

    def add(self, chunk: Chunk) -> Surveyed:
        self._seen.update(chunk.names())
        values, loose = Values(), list[Points]()
        devices, key = self._devices(chunk), None
        if self.roles.key and self.roles.value:
            key = self._codes(text_of(chunk, self.roles.key).fill_null(""))
            self._add_long(chunk, self.roles.value, key, values, loose)
            if self.roles.value == INFLUX_VALUE:
                self._keep_series_apart(chunk, devices, key)
        else:
            self._add_wide(chunk, values, loose)
        values.leave_out(self._options.missing)
        cells = Points(
            np.concatenate([np.empty(0, np.int64), *(points.record for points in loose)]),
            np.concatenate([np.empty(0, np.int64), *(points.key for points in loose)]),
            pa.concat_arrays([pa.array([], pa.string()), *(points.value for points in loose)]).fill_null(""),
        )
        return Surveyed(
            chunk.line,
            devices,
            key,
            self.times.survey(time_of(chunk, self.roles), chunk.line),
            values,
            self.types.survey(cells, chunk.line, len(self.keys)),
            chunk.envelopes,
            chunk.refused,
        )

    def keys_named(self, wanted: Sequence[str], option: str) -> set[int]:
        """The keys that an option names, in any letter case. Refuses a name that the file does not have."""
        known = {name.casefold() for name in (*self._seen, *self.keys)}
        for name in wanted:
            if name.casefold() not in known:
                raise Refused(f"{option}: the file has no column or key called {name!r}")
        folded = {name.casefold() for name in wanted}
        if self.roles.value and self.roles.value.casefold() in folded:
            return set(self.keys.values())
        return self._codes_of(folded)

    def _codes_of(self, folded: set[str]) -> set[int]:
        return {code for name, code in self.keys.items() if name.casefold() in folded} if folded else set()

    def _add_long(self, chunk: Chunk, name: str, key: Ints, values: Values, loose: list[Points]) -> None:
        """One column holds every key's values, so even typed files often write its numbers as text."""
        self.unread.update(dict.fromkeys(name for name in chunk.names() if name not in self.roles.columns()))
        column = chunk.columns[name] if name in chunk.columns else chunk.member(name)
        points = Points(np.arange(len(key)), key, column).filter(key >= 0)
        if name not in chunk.columns:
            texts = texts_of_json(points.value)
            is_text = as_numpy(texts.is_valid())
            loose.append(points.with_values(texts).filter(is_text))
            values.add_json(points.filter(~is_text))
            return
        for branch in by_type(points):
            if branch.value.type in (pa.string(), pa.large_string(), pa.string_view()):
                loose.append(branch.with_values(branch.value.cast(pa.string())))
            else:
                _add_typed(name, branch, values)

    def _keep_series_apart(self, chunk: Chunk, devices: pa.Array, key: Ints) -> None:
        """InfluxDB's tags tell series apart, so dropping one that varies would mix their readings."""
        for tag in set(chunk.names()) - self.roles.columns() - INFLUX_EXTRAS:
            if tag.casefold() not in self._ignored:
                series = pl.DataFrame({"device": devices, "key": key, "tag": text_of(chunk, tag)})
                for device, code, value in series.filter(key >= 0).unique().iter_rows():
                    if self._tags.setdefault((device, code, tag), value) != value:
                        raise Refused(
                            f"column {tag!r} tells series apart: make it the --device-column or the "
                            "--key-column, or merge them with --ignore"
                        )

    def _add_wide(self, chunk: Chunk, values: Values, loose: list[Points]) -> None:
        roles, rows = self.roles.columns(), np.arange(len(chunk.line))
        for name, column in chunk.columns.items():
            if name not in roles and (code := self._code(name)) >= 0:
                points = Points(rows, np.full(len(rows), code), column)
                if not self._is_typed or name.casefold() in self._retyped:
                    loose.append(points.with_values(text_of(chunk, name)))
                else:
                    _add_typed(name, points, values)
        for entries in chunk.values:
            for branch in by_type(self._points(entries)):
                if not pa.types.is_nested(branch.value.type):
                    retyped, branch = self._split_retyped(branch)
                    if len(retyped):
                        with _explained("values", retyped):
                            loose.append(retyped.with_values(retyped.value.cast(pa.string())))
                _add_typed("values", branch, values)
        has_role = chunk.members.called(roles)
        for entries in [chunk.members.filter(~has_role), *chunk.json_values]:
            retyped, points = self._split_retyped(self._points(entries))
            if len(retyped):
                loose.append(retyped.with_values(pc.coalesce(texts_of_json(retyped.value), retyped.value)))
            values.add_json(points)

    def _split_retyped(self, points: Points) -> tuple[Points, Points]:
        """Those whose key --number or --text names, and the others."""
        is_retyped = np.isin(points.key, list(self._codes_of(self._retyped)))
        return points.filter(is_retyped), points.filter(~is_retyped)

    def _devices(self, chunk: Chunk) -> pa.Array:
        own = text_of(chunk, self.roles.device) if self.roles.device else pa.array([], pa.string())
        if self._options.device is None:
            return own.fill_null("")
        self._own_devices.update(filter(None, own.unique().to_pylist()))
        if len(self._own_devices) > 1:
            raise Refused(
                f"column {self.roles.device!r} names several devices: leave out --device to keep them "
                f"apart, or add --ignore {self.roles.device!r} to merge them"
            )
        return pa.repeat(self._options.device, len(chunk.line))

    def _points(self, entries: Entries) -> Points:
        key = self._codes(entries.name)
        return Points(entries.row, key, entries.value).filter(key >= 0)

    def _codes(self, names: pa.Array) -> Ints:
        names = names.dictionary_encode()
        codes, used = np.empty(len(names.dictionary), np.int64), names.unique()
        codes[as_numpy(used.indices)] = list(map(self._code, used.to_pylist()))
        return codes.take(as_numpy(names.indices))

    def _code(self, name: str) -> int:
        """A key's number in this file, or -1 if it is ignored."""
        if name.casefold() in self._ignored:
            self._seen.add(name)
            return -1
        if len(self.keys) > MAX_FILE_KEYS:
            raise Refused(f"the file has over {MAX_FILE_KEYS:,} different keys")
        return self.keys.setdefault(name, len(self.keys))


def _add_typed(name: str, points: Points, values: Values) -> None:
    with _explained(name, points):
        values.add(points)


@contextmanager
def _explained(name: str, points: Points) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        raise Refused(f"column {name!r} holds {points.value.type}: leave it out with --ignore") from None

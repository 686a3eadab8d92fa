"""Decide from the whole file what each key's cells of text are: numbers, booleans or text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.columns import Ints, Mask, as_numpy, grouped
from pipeline.errors import Refused
from pipeline.importer.names import listed
from pipeline.importer.options import Options
from pipeline.importer.shapes import UNIT, WITH_UNIT, Shape, respelled, shapes_of
from pipeline.importer.typed import Values
from pipeline.messages.points import Points

_SHAPES = 2 * WITH_UNIT
_WHOLE = [Shape.INTEGER, Shape.LONG_INTEGER, Shape.SPACED]
_BY_POINT = [Shape.POINT, Shape.GROUPED_POINT]
_BY_COMMA = [Shape.COMMA, Shape.GROUPED_COMMA]
_BY_EITHER = [Shape.POINT_OR_THOUSANDS, Shape.COMMA_OR_THOUSANDS]
_FRACTIONS = [*_BY_POINT, *_BY_COMMA, *_BY_EITHER, Shape.EXPONENT]
_NUMBERS = [*_WHOLE, *_FRACTIONS, Shape.CODE]
_JOINED_UNIT = re.compile(r"[-+−]?[0-9]+(?:[.,][0-9]+)?(?:[^\W\d_]|[/℃℉]){1,8}")


class _Treatment(IntEnum):
    TEXT = 0
    SKIP = 1
    BOOLEAN = 2
    WITH_POINT = 3
    WITH_COMMA = 4
    EXACT = 5


@dataclass(frozen=True)
class Cells:
    points: Points
    """Their values are dictionary-encoded: readings repeat themselves, and each text is looked at once."""
    shape: Ints
    """Of each text in the dictionary."""


class CellTypes:
    """Call `survey` on every chunk, then `decide`, then `convert`."""

    def __init__(self, options: Options, place: str) -> None:
        self._options = options
        self._place = place
        self._counts = np.zeros((0, _SHAPES), np.int64)
        self._examples: dict[tuple[int, int], tuple[int, str]] = {}
        self._units: dict[int, set[str]] = {}
        self._treatments = np.zeros((0, _SHAPES), np.uint8)

    def survey(self, points: Points, line: Ints, keys: int) -> Cells:
        cells = points.value.dictionary_encode()
        code, text = as_numpy(cells.indices), pl.Series(cells.dictionary)
        shapes, units = shapes_of(text, self._options.missing)
        shape = shapes.take(code)
        if keys > len(self._counts):
            self._counts = np.pad(self._counts, ((0, keys - len(self._counts)), (0, 0)))
        slot = points.key * _SHAPES + shape
        new = np.flatnonzero(self._counts.take(slot) == 0)
        for at in new[grouped(slot[new])[1]].tolist():
            example = int(line[points.record[at]]), text[int(code[at])][:40]
            self._examples[int(points.key[at]), int(shape[at])] = example
        np.add.at(self._counts.ravel(), slot, 1)
        dressed = np.flatnonzero(shape >= WITH_UNIT)
        unit = units.gather((np.cumsum(shapes >= WITH_UNIT) - 1)[code[dressed]])
        pairs = pl.DataFrame({"key": points.key[dressed], "unit": unit})
        for key, unit in pairs.unique().group_by("key").head(2).iter_rows():
            if len(self._units.setdefault(key, set())) < 2:
                self._units[key].add(unit)
        return Cells(points.with_values(cells), shapes)

    def decide(self, names: Sequence[str], as_text: set[int], as_number: set[int]) -> list[str]:
        """Settle each key's type. Gives what a user should know, and refuses numbers that read two ways."""
        bare, with_unit = self._counts[:, :WITH_UNIT], self._counts[:, WITH_UNIT:]
        has_unit = np.zeros(len(bare), bool)
        has_unit[[key for key, units in self._units.items() if len(units) == 1]] = True
        has_unit &= bare[:, _NUMBERS].sum(axis=1) == 0
        counts = bare + with_unit * has_unit[:, None]
        words = counts[:, Shape.WORDS] + with_unit.sum(axis=1) * ~has_unit

        numeric = _is_numeric(counts, words)
        numeric[[key for key in as_number if key < len(bare)]] = True
        as_text = {key for key in as_text if key < len(bare)}
        numeric[list(as_text)] = False
        others = words + counts[:, [*_NUMBERS, Shape.IDENTIFIER]].sum(axis=1)
        typed = numeric | (counts[:, Shape.BOOLEAN] >= others)
        typed[list(as_text)] = False
        comma = self._has_decimal_comma(counts * numeric[:, None], names)

        treatments = np.full(counts.shape, _Treatment.TEXT, np.uint8)
        for keys, foreign, treatment in (
            (~comma, _BY_COMMA, _Treatment.WITH_POINT),
            (comma, _BY_POINT, _Treatment.WITH_COMMA),
        ):
            treatments[np.ix_(numeric & keys, np.setdiff1d(_NUMBERS, foreign))] = treatment
        treatments[numeric, Shape.LONG_INTEGER] = _Treatment.EXACT
        treatments[typed, Shape.BOOLEAN] = _Treatment.BOOLEAN
        treatments[typed, Shape.PLACEHOLDER] = _Treatment.SKIP
        treatments[:, Shape.NOTHING] = _Treatment.SKIP
        self._treatments = np.hstack([treatments, np.where(has_unit[:, None], treatments, _Treatment.TEXT)])
        return [*self._number_notes(names), *self._text_notes(names, typed, as_text)]

    def convert(self, cells: Cells, values: Values) -> None:
        treatment = self._treatments.take(
            cells.points.key * _SHAPES + cells.shape.take(as_numpy(cells.points.value.indices))
        )
        for each in np.flatnonzero(np.bincount(treatment)).tolist():
            points = cells.points.filter(treatment == each)
            if each == _Treatment.SKIP:
                values.skipped += len(points)
                continue
            code, is_used = as_numpy(points.value.indices), np.zeros(len(cells.shape), bool)
            is_used[code] = True
            converted = _converted(pl.Series(points.value.dictionary.filter(is_used)), each)
            add = values.add_json if each == _Treatment.EXACT else values.add
            add(points.with_values(converted.take((np.cumsum(is_used) - 1).take(code))))

    def _has_decimal_comma(self, counts: Ints, names: Sequence[str]) -> Mask:
        """By each key's own numbers; where all of them are like `1,234`, by the rest of the file."""
        if self._options.decimal:
            return np.full(len(counts), self._options.decimal == ",")
        points, commas = counts[:, _BY_POINT].sum(axis=1), counts[:, _BY_COMMA].sum(axis=1)
        unsettled = (points == 0) & (commas == 0)
        if commas.any() == points.any():
            doubtful = _BY_EITHER if commas.any() else [Shape.COMMA_OR_THOUSANDS]
            for key in np.flatnonzero(unsettled & (counts[:, doubtful].sum(axis=1) > 0)).tolist():
                example = self._example(key, _with_units(doubtful))
                raise Refused(
                    f"in {names[key]!r}, {example} may have decimals or thousands: "
                    "give --decimal , or --decimal ."
                )
        return np.where(unsettled, commas.any() and not points.any(), commas > points)

    def _number_notes(self, names: Sequence[str]) -> Iterator[str]:
        seen = self._counts > 0
        marked = np.isin(np.arange(_SHAPES), _with_units([*_BY_COMMA, *_BY_EITHER]))
        if keys := _rows_with(seen & marked & (self._treatments == _Treatment.WITH_COMMA)):
            yield f"Numbers have a decimal comma in {listed([names[key] for key in keys])}."
        points = seen & (self._treatments == _Treatment.WITH_POINT)
        unproven = not self._options.decimal and not points[:, _with_units(_BY_POINT)].any()
        doubtful = _with_units([Shape.POINT_OR_THOUSANDS])
        if unproven and (keys := _rows_with(points[:, doubtful])):
            example = self._example(keys[0], doubtful)
            yield f"The point in {example} is taken for a decimal point: see --decimal."
        for key in _rows_with((seen & (self._treatments >= _Treatment.WITH_POINT))[:, WITH_UNIT:]):
            yield f"{names[key]!r}: the unit {min(self._units[key])!r} is left off each number."
        for key in _rows_with((seen & (self._treatments == _Treatment.SKIP))[:, [Shape.PLACEHOLDER]]):
            count, example = self._counts[key, Shape.PLACEHOLDER], self._example(key, [Shape.PLACEHOLDER])
            yield f"{names[key]!r} has no value in {count:,} of its cells, such as {example}."

    def _text_notes(self, names: Sequence[str], typed: Mask, asked: set[int]) -> Iterator[str]:
        text = (self._treatments == _Treatment.TEXT) & (self._counts > 0)
        for key in _rows_with(text & typed[:, None]):
            count, example = (
                self._counts[key, text[key]].sum(),
                self._example(key, np.flatnonzero(text[key]).tolist()),
            )
            yield f"{names[key]!r} keeps {count:,} of its values as text, such as {example}: see --missing."
        with_unit = range(WITH_UNIT, _SHAPES)
        has_numbers = text[:, [*_NUMBERS, *with_unit]].any(axis=1)
        for key in _rows_with(text & ~typed[:, None]):
            if key in asked:
                continue
            _, identifier = self._examples.get((key, Shape.IDENTIFIER), (0, ""))
            if _JOINED_UNIT.fullmatch(identifier):
                example = self._example(key, [Shape.IDENTIFIER])
                yield f"{names[key]!r} is text: {example} is no number. A unit needs a space before it."
            elif has_numbers[key]:
                example = self._example(key, [Shape.CODE, Shape.IDENTIFIER, *with_unit, Shape.WORDS])
                yield f"{names[key]!r} is text, because of values such as {example}: see --number."

    def _example(self, key: int, shapes: Sequence[int]) -> str:
        line, text = next(self._examples[key, at] for at in shapes if (key, at) in self._examples)
        return f"{text!r} ({self._place} {line})"


def _with_units(shapes: Sequence[int]) -> list[int]:
    return [*shapes, *(shape + WITH_UNIT for shape in shapes)]


def _rows_with(table: Mask) -> list[int]:
    return list(map(int, np.flatnonzero(table.any(axis=1))))


def _is_numeric(counts: Ints, words: Ints) -> Mask:
    """Fractions are measurements. Whole numbers beside `00420` or `A7` are serial numbers."""
    whole, fractions = counts[:, _WHOLE].sum(axis=1), counts[:, _FRACTIONS].sum(axis=1)
    codes, identifiers = counts[:, Shape.CODE], counts[:, Shape.IDENTIFIER]
    measured = (fractions > 0) & (fractions >= codes) & (fractions + whole > identifiers)
    counted = (whole > 0) & (codes == 0) & (whole >= words) & (whole > 4 * identifiers)
    numeric: Mask = measured | counted
    return numeric


def _converted(text: pl.Series, treatment: int) -> pa.Array:
    if treatment == _Treatment.BOOLEAN:
        return (text.str.len_bytes() == len("true")).to_arrow()
    if treatment == _Treatment.TEXT:
        return text.to_arrow().cast(pa.string())
    if treatment == _Treatment.EXACT:
        return respelled(text).str.replace(UNIT, "").to_arrow().cast(pa.string())
    return _numbers(respelled(text), comma=treatment == _Treatment.WITH_COMMA)


def _numbers(text: pl.Series, comma: bool) -> pa.Array:
    if comma:
        text = text.str.replace_many([".", ","], ["", "."])
    numbers = text.cast(pl.Float64, strict=False)
    if len(dressed := numbers.is_null().arg_true()):
        bare = (
            text.gather(dressed).str.replace(UNIT, "").str.replace("−", "-").str.replace_all(r"[\s,'’]", "")
        )
        numbers = numbers.scatter(dressed, bare.cast(pl.Float64))
    return numbers.to_arrow()

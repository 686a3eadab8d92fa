"""What one cell of text looks like, before its column is known."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import polars as pl

from pipeline.columns import Ints


class Shape(IntEnum):
    POINT_OR_THOUSANDS = 0
    POINT = 1
    INTEGER = 2
    NOTHING = 3
    CODE = 4
    LONG_INTEGER = 5
    EXPONENT = 6
    COMMA_OR_THOUSANDS = 7
    COMMA = 8
    SPACED = 9
    GROUPED_POINT = 10
    GROUPED_COMMA = 11
    BOOLEAN = 12
    PLACEHOLDER = 13
    IDENTIFIER = 14
    WORDS = 15


WITH_UNIT = len(Shape)
"""Added to the shape of a number that a unit follows."""
UNIT = r"(?:\s*[%°]|\s+[\p{L}℃℉])[\p{L}/²³%]{0,7}$"

_FULL_WIDTH = {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789.,+-"}
_RESPELLED = f"[{''.join(_FULL_WIDTH)}]|[0-9]-$"
_SIGN = "[-+−]?"
_POWER = "(?:[eE][-+]?[0-9]+)?"
_FIRST = _SIGN + "[1-9][0-9]{0,2}"
_SPACE = "[ '’\u00a0\u202f]"
# The first match counts, and each pattern sees only the cells that are left, so common shapes come first.
_PATTERNS = [
    (Shape.POINT_OR_THOUSANDS, _FIRST + r"\.[0-9]{3}"),
    (Shape.POINT, _SIGN + r"(?:[0-9]+\.[0-9]*|\.[0-9]+)" + _POWER),
    (Shape.INTEGER, r"[-−]?(?:0|[1-9][0-9]{0,14})|\+[0-9]{1,7}|[-−][0-9]{1,15}|-?[0-9]+e[0-9]{1,2}"),
    (Shape.NOTHING, r"(?i)|null|[-+]?(?:nan|inf|infinity|∞|nan\(s?[a-z]+\)|1\.#(?:inf|ind|[qs]nan)0*)"),
    (Shape.CODE, r"[0+][0-9]+|[0-9]+[eE][0-9]+"),
    (Shape.LONG_INTEGER, "-?[1-9][0-9]+"),
    (Shape.EXPONENT, _SIGN + "[0-9]+" + _POWER),
    (Shape.COMMA_OR_THOUSANDS, _FIRST + ",[0-9]{3}"),
    (Shape.COMMA, _SIGN + "[0-9]*,[0-9]+" + _POWER),
    (Shape.SPACED, _FIRST + f"(?:{_SPACE}[0-9]{{3}})+"),
    (Shape.IDENTIFIER, r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}"),
    (Shape.GROUPED_POINT, _FIRST + rf"(?:(?:,[0-9]{{3}})+|(?:{_SPACE}[0-9]{{3}})+)(?:\.[0-9]+)?"),
    (Shape.GROUPED_COMMA, _FIRST + rf"(?:(?:\.[0-9]{{3}})+|(?:{_SPACE}[0-9]{{3}})+)(?:,[0-9]+)?"),
    (Shape.BOOLEAN, "(?i)true|false"),
    (
        Shape.PLACEHOLDER,
        r"(?i)unavailable|unknown|undefined|none|nil|missing|no data|n/?a|\\N|[-–—?]+|#[a-z/0]+[!?]|#n/a|#+",
    ),
    (Shape.IDENTIFIER, r"[^\s%°]*[0-9][^\s%°]*"),
]


def shapes_of(cells: pl.Series, missing: Sequence[str]) -> tuple[Ints, pl.Series]:
    """Each cell's shape, and the units of those that are `WITH_UNIT`."""
    shapes = _match(cells)
    odd = np.flatnonzero(shapes >= Shape.IDENTIFIER)
    odd = odd[cells.gather(odd).str.contains(_RESPELLED).to_numpy()]
    again = _match(respelled(cells.gather(odd)))
    shapes[odd] = np.where(again < Shape.BOOLEAN, again, shapes[odd])
    if missing:
        shapes[_is_missing(cells, missing).to_numpy()] = Shape.NOTHING
    rows = np.flatnonzero(shapes == Shape.WORDS)
    rows = rows[cells.gather(rows).str.contains("[0-9]" + UNIT).to_numpy()]
    bare = _match(cells.gather(rows).str.replace(UNIT, ""))
    rows, bare = rows[bare < Shape.BOOLEAN], bare[bare < Shape.BOOLEAN]
    shapes[rows] = bare + WITH_UNIT
    return shapes, cells.gather(rows).str.extract(f"({UNIT})").str.strip_chars()


def respelled(numbers: pl.Series) -> pl.Series:
    """With ASCII for full-width digits and marks, and a minus that follows the number put before it."""
    if not numbers.str.contains(_RESPELLED).any():
        return numbers
    return numbers.str.replace_many(_FULL_WIDTH).str.replace("^([0-9].*[0-9]|[0-9])-$", "-$1")


def _is_missing(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """`--missing -999` also covers `-999.0`."""
    numbers = pl.Series(missing).cast(pl.Float64, strict=False).drop_nulls().to_list()
    same_number = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).is_in(numbers)
    return cells.is_in(list(missing)) | same_number.fill_null(False)


def _match(cells: pl.Series) -> Ints:
    shapes = np.full(len(cells), Shape.WORDS, np.uint8)
    rows = np.arange(len(cells))
    for shape, pattern in _PATTERNS:
        if not len(rows):
            break
        if (matches := cells.str.contains(f"^(?:{pattern})$")).any():
            found = matches.to_numpy()
            shapes[rows[found]] = shape
            rows, cells = rows[~found], cells.filter(~matches)
    return shapes

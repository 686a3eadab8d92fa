"""Sort values whose type the file states into the four maps of a record."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Mask, as_numpy, encoded
from pipeline.messages.limits import MAX_EXACT_INTEGER
from pipeline.messages.points import Points

MAP_TYPES = {"numbers": pa.float64(), "booleans": pa.bool_(), "texts": pa.string(), "json": pa.string()}
JSON_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$"
_ESCAPED = ['"', "\\", *map(chr, range(0x20))]
_decode_text = msgspec.json.Decoder(str).decode
_encode = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


@dataclass
class Values:
    maps: dict[str, list[Points]] = field(default_factory=lambda: {name: [] for name in MAP_TYPES})
    skipped: int = 0
    """Nulls, NaNs and infinities, which are left out."""

    def add(self, points: Points) -> None:
        """Add values of any Arrow type. Raises `pa.ArrowInvalid` for bytes that are not text."""
        if pa.types.is_union(points.value.type):
            for branch in by_type(points):
                self.add(branch)
            return
        points = self._keep(points, as_numpy(points.value.is_valid()))
        kind = points.value.type
        if not len(points):
            return
        if pa.types.is_floating(kind):
            numbers = points.value.cast(pa.float64())
            finite = as_numpy(pc.is_finite(numbers))
            self.maps["numbers"].append(self._keep(points.with_values(numbers), finite))
        elif pa.types.is_boolean(kind):
            self.maps["booleans"].append(points)
        elif pa.types.is_integer(kind):
            whole = as_numpy(points.value)
            is_exact = (whole < MAX_EXACT_INTEGER) & (whole > -MAX_EXACT_INTEGER)
            self.add(points.with_values(pa.array(whole.astype(np.float64))).filter(is_exact))
            if len(long := points.filter(~is_exact)):
                self.maps["json"].append(long.with_values(long.value.cast(pa.string())))
        elif pa.types.is_decimal(kind):
            self.add_json(points.with_values(points.value.cast(pa.string())))
        elif pa.types.is_nested(kind):
            texts = map(_encode, points.value.to_pylist(maps_as_pydicts="lossy"))
            self.add_json(points.with_values(pa.array(texts, pa.string())))
        else:
            self.maps["texts"].append(points.with_values(points.value.cast(pa.string())))

    def add_json(self, points: Points) -> None:
        """Add values that are JSON text. What is not valid is left for validation to refuse."""
        points = self._keep(points, as_numpy(points.value.is_valid()))
        code, distinct = encoded(points.value)  # Readings repeat themselves.
        for name, chosen, values in _sorted_json(distinct):
            if chosen.all():
                self._put(name, points.with_values(values.take(code)))
            elif chosen.any():
                at = np.flatnonzero(chosen[code])
                self._put(name, Points(points.record[at], points.key[at], values.take(code[at])))

    def _put(self, name: str | None, points: Points) -> None:
        if name:
            self.maps[name].append(points)
        else:
            self.skipped += len(points)

    def leave_out(self, missing: Sequence[str]) -> None:
        """Skip the numbers and texts that stand for no value."""
        texts = pa.array(missing, pa.string())
        numbers = pl.Series(texts).cast(pl.Float64, strict=False).drop_nulls().to_arrow()
        for name, unwanted in (("numbers", numbers), ("texts", texts)) if missing else ():
            self.maps[name] = [
                self._keep(points, ~as_numpy(pc.is_in(points.value, unwanted))) for points in self.maps[name]
            ]

    def _keep(self, points: Points, keep: Mask) -> Points:
        self.skipped += len(keep) - int(np.count_nonzero(keep))
        return points.filter(keep)


def by_type(points: Points) -> list[Points]:
    """The points of each branch of a union, or else all of them."""
    if not pa.types.is_union(points.value.type):
        return [points]
    branches = as_numpy(points.value.type_codes)
    parts = {at: points.filter(branches == at) for at in range(points.value.type.num_fields)}
    return [part.with_values(part.value.field(at).take(part.value.offsets)) for at, part in parts.items()]


def _sorted_json(values: pa.Array) -> list[tuple[str | None, Mask, pa.Array]]:
    """Each map's name, or None for no value; the values that belong in it; and all values in its type."""
    text = pl.Series(values)
    is_number = text.str.contains(JSON_NUMBER).to_numpy(writable=True)
    doubles = text.cast(pl.Float64, strict=False).to_numpy()
    large = np.flatnonzero(is_number & (np.abs(doubles) >= MAX_EXACT_INTEGER))
    is_number[large] = text.gather(large).str.contains("[.eE]").to_numpy()
    is_nothing = (text == "null").to_numpy() | (is_number & ~np.isfinite(doubles))
    is_true = (text == "true").to_numpy()
    is_boolean = is_true | (text == "false").to_numpy()
    texts = texts_of_json(values)
    is_text = as_numpy(texts.is_valid())
    return [
        (None, is_nothing, values),
        ("numbers", is_number & ~is_nothing, pa.array(doubles)),
        ("booleans", is_boolean, pa.array(is_true)),
        ("texts", is_text, texts),
        ("json", ~(is_nothing | is_number | is_boolean | is_text), values),
    ]


def texts_of_json(values: pa.Array) -> pa.Array:
    """The text of each JSON string, and null for anything else."""
    is_quoted = pc.starts_with(values, '"').fill_null(False)
    quoted = values.filter(is_quoted)
    texts = pc.utf8_slice_codeunits(quoted, 1, -1)
    is_closed = pc.and_(pc.ends_with(quoted, '"'), pc.not_equal(quoted, '"'))
    is_escaped = pc.or_(pl.Series(texts).str.contains_any(_ESCAPED).to_arrow(), pc.invert(is_closed))
    if is_escaped.true_count:
        codes, escaped = encoded(quoted.filter(is_escaped))
        unescaped = pa.array(map(_unescape, escaped.to_pylist()), pa.string())
        texts = pc.replace_with_mask(texts, is_escaped, unescaped.take(codes))
    quotes = as_numpy(is_quoted)
    return texts.take(pa.array(np.cumsum(quotes) - 1, mask=~quotes))


def _unescape(text: str) -> str | None:
    try:
        return _decode_text(text)
    except msgspec.DecodeError:
        return None

"""Sort values whose type the file states into the four maps of a record."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Mask, as_numpy, encoded
from pipeline.messages.limits import MAX_EXACT_INTEGER
from pipeline.messages.records import Points

MAP_TYPES = {"numbers": pa.float64(), "booleans": pa.bool_(), "texts": pa.string(), "json": pa.string()}
JSON_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$"
_decode_text = msgspec.json.Decoder(str).decode
_encode = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


@dataclass
class Values:
    maps: dict[str, list[Points]] = field(default_factory=lambda: {name: [] for name in MAP_TYPES})
    skipped: int = 0
    """Nulls, NaNs and infinities, which are left out."""

    def add(self, points: Points) -> None:
        """Add values of any Arrow type. Raises `pa.ArrowInvalid` for bytes that are not text."""
        points = self._keep(points, as_numpy(points.value.is_valid()))
        kind = points.value.type
        if not len(points):
            return
        if pa.types.is_floating(kind):
            numbers = points.value.cast(pa.float64())
            finite = as_numpy(pc.is_finite(numbers))
            self.maps["numbers"].append(self._keep(replace(points, value=numbers), finite))
        elif pa.types.is_boolean(kind):
            self.maps["booleans"].append(points)
        elif pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            self.add_json(replace(points, value=points.value.cast(pa.string())))
        elif pa.types.is_nested(kind):
            texts = map(_encode, points.value.to_pylist(maps_as_pydicts="lossy"))
            self.add_json(replace(points, value=pa.array(texts, pa.string())))
        else:
            self.maps["texts"].append(replace(points, value=points.value.cast(pa.string())))

    def add_json(self, points: Points) -> None:
        """Add values that are JSON text. What is not valid is left for validation to refuse."""
        points = self._keep(points, as_numpy(pc.not_equal(points.value, "null").fill_null(False)))
        is_number = as_numpy(pc.match_substring_regex(points.value, JSON_NUMBER))
        numbers = points.filter(is_number)
        doubles = numbers.value.cast(pa.float64())
        large = np.flatnonzero(np.abs(as_numpy(doubles)) >= MAX_EXACT_INTEGER)
        is_exact = np.ones(len(numbers), bool)
        is_exact[large] = as_numpy(pc.match_substring_regex(numbers.value.take(large), "[.eE]"))
        self.add(replace(numbers, value=doubles).filter(is_exact))
        self.maps["json"].append(numbers.filter(~is_exact))

        rest = points.filter(~is_number)
        is_boolean = as_numpy(pc.is_in(rest.value, pa.array(["true", "false"])))
        self.add(replace(rest, value=pc.equal(rest.value, "true")).filter(is_boolean))
        texts = texts_of_json(rest.value)
        is_text = as_numpy(texts.is_valid())
        self.add(replace(rest, value=texts).filter(is_text))
        self.maps["json"].append(rest.filter(~is_boolean & ~is_text))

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


def texts_of_json(values: pa.Array) -> pa.Array:
    """The text of each JSON string, and null for anything else."""
    is_plain = pc.match_substring_regex(values, r'^"[^"\\\x00-\x1f]*"$')
    texts = pc.if_else(is_plain, pc.utf8_slice_codeunits(values, 1, -1), None)
    is_escaped = pc.and_not(pc.starts_with(values, '"'), is_plain).fill_null(False)
    codes, escaped = encoded(values.filter(is_escaped))
    unescaped = pa.array(map(_unescape, escaped.to_pylist()), pa.string())
    return pc.replace_with_mask(texts, is_escaped, unescaped.take(codes))


def _unescape(text: str) -> str | None:
    try:
        return _decode_text(text)
    except msgspec.DecodeError:
        return None

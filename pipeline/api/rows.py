"""Columns of history and of latest values as JSON text. One answer can hold half a million figures."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from pipeline.api.texts import grouped, joined, quoted, to_arrow
from pipeline.columns import Ints, as_numpy, encoded, offsets_of, run_starts
from pipeline.messages import json_text

_FIGURES = ["sum", "count", "min", "max", "last", "avg"]
_NUMBER_BYTES = 26
"""The longest text of a double, with a colon and a comma."""


def raw_json(rows: pa.Table) -> bytes:
    ms, number_names, numbers, names, texts = (
        rows[name].combine_chunks() for name in ("ms", "number_names", "numbers", "names", "texts")
    )
    first = _members(number_names, quoted(number_names.flatten()), _as_text(numbers.flatten()))
    second = _members(names, quoted(names.flatten()), texts.flatten())
    comma = pc.if_else(pc.and_(pc.not_equal(first, ""), pc.not_equal(second, "")), ",", "")
    return _array(',{"ts":', _as_text(ms), ',"values":{', first, comma, second, "}}")


def rollup_json(rows: pa.Table) -> bytes:
    """From one row a bucket and key. A sum that no double can hold is null."""
    ms = rows["ms"].combine_chunks()
    opens = run_starts(as_numpy(ms))
    heads = joined(',{"ts":', _as_text(ms.filter(opens)), ',"values":{')
    pieces = [
        pc.replace_with_mask(pa.repeat(",", len(ms)), opens, heads),
        quoted(rows["key"].combine_chunks()),
    ]
    for name in _FIGURES:
        pieces += [f'{":{" if name == _FIGURES[0] else ","}"{name}":', _as_text(rows[name].combine_chunks())]
    return _array(*pieces, pc.if_else(np.roll(opens, -1), "}}}", "}"))


def values_json(rows: pa.Table, *, dated: bool) -> dict[str, Raw]:
    """Each device's values as an object in order of key. A value is `{"ts", "value"}` if `dated`."""
    codes, names = encoded(rows["key"].combine_chunks())
    rows = rows.append_column("code", pa.array(codes)).append_column("rank", pc.rank(names).take(codes))
    rows = rows.sort_by([("device", "ascending"), ("rank", "ascending")])
    device, code, ts, number, text = (
        rows[name].combine_chunks() for name in ("device", "code", "ts", "value", "text")
    )
    name, value = json_text.of_texts(names).take(code), pc.if_else(pc.equal(text, ""), _as_text(number), text)
    members = (
        joined(name, ':{"ts":', _as_text(ts), ',"value":', value, "}") if dated else joined(name, ":", value)
    )
    starts = np.flatnonzero(run_starts(encoded(device)[0]))
    objects = joined("{", grouped(np.append(starts, len(rows)), members, ","), "}").cast(pa.binary())
    return dict(zip(device.take(starts).to_pylist(), map(Raw, objects.to_pylist()), strict=True))


def raw_bytes(rows: pa.Table) -> Ints:
    """About how much JSON the rows make, up to and including each one."""
    sizes = (
        np.cumsum(as_numpy(rows["numbers"].combine_chunks().value_lengths()), dtype=np.int64) * _NUMBER_BYTES
    )
    for lists in (rows[name].combine_chunks() for name in ("number_names", "names", "texts")):
        ends = offsets_of(as_numpy(lists.value_lengths()))[1:]
        sizes += offsets_of(as_numpy(pc.binary_length(lists.flatten())))[ends]
    return sizes


def member_bytes(keys: pa.ChunkedArray, numbers: int) -> int:
    """About the most JSON that these keys make, with so many numbers each."""
    size: int = keys.nbytes + len(keys) * numbers * _NUMBER_BYTES
    return size


def _as_text(numbers: pa.Array) -> pa.Array:
    """Polars writes numbers several times faster than Arrow does."""
    series = pl.Series(numbers)
    texts = series.cast(pl.String).scatter((~series.is_finite()).arg_true(), "null")
    return to_arrow(texts)


def _members(lists: pa.ListArray, names: pa.Array, values: pa.Array) -> pa.Array:
    members = pc.binary_join_element_wise(names, values, ":")
    return grouped(offsets_of(as_numpy(lists.value_lengths())), members, ",")


def _array(*pieces: pa.Array | str) -> bytes:
    """Each row's pieces, one row after another. The first row begins with a comma, which is left out."""
    rows = joined(*pieces)
    size = pc.sum(pc.binary_length(rows), min_count=0).as_py()
    return b"".join((b"[", rows.buffers()[2][1:size] if size else b"", b"]"))

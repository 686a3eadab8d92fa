"""History's columns as the JSON text of its rows. A page can hold half a million figures."""

from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, as_numpy, encoded, offsets_of, run_starts
from pipeline.messages import json_text

_FIGURES = ["sum", "count", "min", "max", "last", "avg"]


def raw_json(rows: pa.Table, key_names: Callable[[int], list[str]]) -> bytes:
    """`key_names` takes the highest id that is needed."""
    ms, ids, numbers, names, texts = (
        rows[name].combine_chunks() for name in ("ms", "ids", "numbers", "names", "texts")
    )
    codes, distinct = encoded(ids.flatten())
    known = key_names(pc.max(distinct).as_py() or 0)
    number_names = pa.array([known[key_id - 1] for key_id in distinct.to_pylist()], pa.string())
    number_texts = _arrow(pl.Series(numbers.flatten()).cast(pl.String))
    first = _members(as_numpy(ids.value_lengths()), codes, number_names, number_texts)
    second = _members(as_numpy(names.value_lengths()), *encoded(names.flatten()), texts.flatten())
    comma = pc.if_else(pc.and_(pc.not_equal(first, ""), pc.not_equal(second, "")), ",", "")
    return _rows(ms, first, comma, second)


def rollup_json(rows: pa.Table) -> bytes:
    """A sum that no double can hold is null."""
    figures = pl.DataFrame(rows.select(_FIGURES)).select(pl.struct(pl.all()).struct.json_encode()).to_series()
    ms = rows["ms"].combine_chunks()
    starts = np.flatnonzero(run_starts(as_numpy(ms)))
    counts = np.diff(starts, append=len(ms))
    return _rows(ms.take(starts), _members(counts, *encoded(rows["key"].combine_chunks()), _arrow(figures)))


def _members(counts: Ints, codes: Ints, names: pa.Array, values: pa.Array) -> pa.Array:
    return _listed(counts, pc.binary_join_element_wise(json_text.of_texts(names).take(codes), values, ":"))


def _rows(ms: pa.Array, *members: pa.Array) -> bytes:
    rows = pc.binary_join_element_wise('{"ts":', ms.cast(pa.string()), ',"values":{', *members, "}}", "")
    return b"[%b]" % _listed(np.array([len(rows)]), rows)[0].as_buffer()


def _listed(counts: Ints, texts: pa.Array) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(pa.array(offsets_of(counts), pa.int32()), texts), ",")


def _arrow(texts: pl.Series) -> pa.Array:
    return texts.to_arrow().cast(pa.string())

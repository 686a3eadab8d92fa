"""Texts, booleans and JSON values are all held as JSON text, which keeps their types apart."""

from typing import Any

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import as_numpy, encoded
from pipeline.messages.limits import MAX_EXACT_INTEGER, MAX_JSON_DEPTH


def of_texts(texts: pa.Array) -> pa.Array:
    codes, distinct = encoded(texts)
    objects = pl.DataFrame({"": distinct}).select(pl.struct(pl.all()).struct.json_encode()).to_series()
    return objects.str.slice(len('{"":')).str.head(-1).to_arrow().cast(pa.string()).take(codes)


def of_booleans(booleans: pa.Array) -> pa.Array:
    return booleans.cast(pa.string())


def inspect(texts: pa.Array) -> pa.RecordBatch:
    """Check JSON sent by a device. For each value it gives:

    `text` without surrounding space; `valid`; `too_deep`; `null`; and `number`, which is NaN unless the
    value is a number that a double holds.
    """
    codes, distinct = encoded(pc.utf8_trim(texts, " \t\r\n"))
    depth, number = np.array(list(map(_depth_and_number, distinct.to_pylist())), np.float64).reshape(-1, 2).T
    columns = {
        "text": distinct,
        "valid": depth >= 0,
        "too_deep": depth > MAX_JSON_DEPTH,
        "null": as_numpy(pc.equal(distinct, "null")),
        "number": np.ascontiguousarray(number),
    }
    return pa.record_batch(columns).take(codes)


def _depth_and_number(text: str) -> tuple[int, float]:
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError:
        return -1, np.nan
    except RecursionError:
        return MAX_JSON_DEPTH + 1, np.nan
    if type(value) is float or (type(value) is int and abs(value) <= MAX_EXACT_INTEGER):
        return 0, value
    brackets = text.count("[") + text.count("{")
    return brackets if brackets <= MAX_JSON_DEPTH else _depth(value), np.nan


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)
        ]
    return depth

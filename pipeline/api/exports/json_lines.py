"""JSON Lines: a whole record a line, or one key's bucket a line."""

import io

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.api.texts import as_bytes, grouped, joined, of_doubles, on_one_line, quoted
from pipeline.columns import as_numpy


def raw_lines(rows: pa.RecordBatch) -> bytes:
    numbers, others = rows["numbers"], rows["others"]
    both = (np.diff(as_numpy(numbers.offsets)) > 0) & (np.diff(as_numpy(others.offsets)) > 0)
    return as_bytes(
        joined(
            '{"device":',
            quoted(rows["device"]),
            ',"ts":',
            rows["ts"].cast(pa.int64()).cast(pa.string()),
            ',"values":{',
            _members(numbers, of_doubles(numbers.items)),
            pc.if_else(both, ",", ""),
            _members(others, on_one_line(others.items)),
            "}}\n",
        )
    )


def rollup_lines(rows: pa.RecordBatch) -> bytes:
    lines = io.BytesIO()
    pl.DataFrame(rows).with_columns(pl.col("ts").dt.epoch("ms")).write_ndjson(lines)
    return lines.getvalue()


def _members(maps: pa.Array, values: pa.Array) -> pa.Array:
    return grouped(as_numpy(maps.offsets), joined(quoted(maps.keys), ":", values), ",")

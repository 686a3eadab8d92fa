"""Columns of text, from which exports, pages of history and live events are joined."""

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, as_numpy, encoded
from pipeline.messages import json_text


def joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def grouped(offsets: Ints, texts: pa.Array, separator: str) -> pa.Array:
    """One text for each group."""
    return pc.binary_join(pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), texts), separator)


def as_bytes(texts: pa.Array) -> bytes:
    """All of them, end to end."""
    data: bytes = grouped(as_numpy(pa.array([0, len(texts)])), texts, "")[0].as_buffer().to_pybytes()
    return data


def quoted(names: pa.Array) -> pa.Array:
    """As JSON strings."""
    codes, distinct = encoded(names)
    return json_text.of_texts(distinct).take(codes)


def on_one_line(json_texts: pa.Array) -> pa.Array:
    """JSON is stored as it was sent. A line break in it can only be white space."""
    return pc.replace_substring(pc.replace_substring(json_texts, "\n", " "), "\r", " ")


def of_doubles(doubles: pa.Array) -> pa.Array:
    """The shortest text that reads back exactly. Its point or exponent keeps it from being an integer."""
    return to_arrow(pl.Series(doubles).cast(pl.String))


def to_arrow(texts: pl.Series) -> pa.Array:
    return texts.to_arrow().cast(pa.string())

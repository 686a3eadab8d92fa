"""What expressions read: columns whose type may differ from row to row."""

from dataclasses import dataclass
from enum import Enum, IntEnum
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.columns import Floats, Ints, Mask


class Type(IntEnum):
    """0 stands for NULL."""

    NUMBER = 1
    BOOLEAN = 2
    TEXT = 3
    JSON = 4


class Origin(Enum):
    KEY = "key"
    MSG = "msg"
    METADATA = "metadata"
    LATEST = "latest"
    LATEST_TS = "latest_ts"


class Slot(NamedTuple):
    """Something that an expression names. For latest values, `name` is the key."""

    origin: Origin
    name: str


@dataclass(frozen=True)
class Pool:
    """Values that are not numbers, which many rows can share. The last is NULL, so that -1 stands for it."""

    type: Ints
    text: pl.Series
    """A text itself; a boolean or JSON value as JSON."""
    size_bytes: Ints

    @staticmethod
    def of_texts(texts: pa.Array) -> "Pool":
        text = pl.Series(texts, dtype=pl.String).extend_constant(None, 1).rechunk()
        return Pool._of(text.is_not_null().to_numpy() * np.int8(Type.TEXT), text)

    @staticmethod
    def of_json(values: pa.Array | list[str]) -> "Pool":
        if not len(values):
            return Pool.empty()
        json = pl.Series(values, dtype=pl.String).extend_constant(None, 1)
        is_text = json.str.starts_with('"').fill_null(False)
        types = np.where(is_text.to_numpy(), Type.TEXT, Type.JSON).astype(np.int8)
        types[json.is_in(["true", "false"]).fill_null(False).to_numpy()] = Type.BOOLEAN
        types[-1] = 0
        if is_text.any():
            json = json.clone().scatter(is_text.arg_true(), json.filter(is_text).str.json_decode(pl.String))
        return Pool._of(types, json)

    @staticmethod
    @cache
    def empty() -> "Pool":
        return Pool.of_texts(pa.array([], pa.string()))

    @staticmethod
    def _of(types: Ints, text: pl.Series) -> "Pool":
        return Pool(types, text, text.str.len_bytes().fill_null(0).to_numpy())


@dataclass(frozen=True)
class Cells:
    number: Floats
    """NaN unless the row has a number."""
    other: Ints
    """The row's place in `pool`."""
    pool: Pool

    @classmethod
    def of_numbers(cls, number: Floats) -> Self:
        return cls(number, np.full(len(number), -1), Pool.empty())

    @classmethod
    def of_objects(cls, number: Floats, json: NDArray[np.object_]) -> Self:
        """`json` holds JSON text or None. A text that many rows have is decoded and held once."""
        rows = np.flatnonzero(np.isnan(number))
        texts = json[rows].tolist()
        distinct = list(set(texts) - {None})
        places = {None: -1} | dict(zip(distinct, range(len(distinct)), strict=True))
        other = np.full(len(number), -1)
        other[rows] = np.fromiter(map(places.__getitem__, texts), np.int64, len(rows))
        return cls(number, other, Pool.of_json(distinct))

    def filter(self, keep: Mask) -> Self:
        return type(self)(self.number[keep], self.other[keep], self.pool)

    def column(self, part: str, name: str) -> pl.Series:
        if part == "number":
            return pl.Series(name, self.number, nan_to_null=True)
        if part == "type":
            return pl.Series(
                name, np.where(np.isnan(self.number), self.pool.type[self.other], np.int8(Type.NUMBER))
            )
        return self.pool.text.gather(self.other).alias(name)

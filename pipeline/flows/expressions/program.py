"""A block's compiled expressions, and their results on some rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.columns import Floats, Ints, Mask
from pipeline.flows.expressions.cells import Cells, Slot, Type
from pipeline.flows.expressions.values import ZEROS, Plan, Size, Value
from pipeline.flows.limits import TEXT_ALLOWANCE_BYTES
from pipeline.messages import json_text
from pipeline.messages.limits import MAX_VALUE_BYTES

MAX_ESCAPED_BYTES = len("\\u0000")
"""What one byte of text can become in JSON."""

_FAILURE = "failure"
_ROWS_TIMES_PROGRAM_BYTES = 1 << 31  # A large program holds many columns, so it takes fewer rows at once.
_NO_ROWS = np.zeros(0, np.int64)


class Output(NamedTuple):
    """What is known of an expression's result before it runs."""

    is_number: bool
    may_be_object: bool
    size: Size
    expansion: float
    """The factor by which changes of case can take it beyond `size`."""
    escaping: int
    """What one byte of its fixed texts can become in JSON."""


class Found(NamedTuple):
    """The results of one type, in the form of `Points.value`."""

    rows: Ints
    value: pa.Array
    too_large: Ints
    """Those of `rows` whose value is past the limit."""


@dataclass(frozen=True)
class Results:
    columns: dict[str, pl.Series]
    failed: Ints
    details: NDArray[np.object_]
    """One for each of `failed`."""

    def holds(self) -> Mask:
        """The result of a condition."""
        return self.columns[_name(0, Type.BOOLEAN)].to_numpy()

    def numbers(self, output: int) -> Iterator[Found]:
        for _, rows, values in self._present(output, [Type.NUMBER]):
            yield Found(rows, values.to_arrow(), _NO_ROWS)

    def others(self, output: int) -> Iterator[Found]:
        for each, rows, values in self._present(output, [Type.BOOLEAN, Type.TEXT, Type.JSON]):
            texts = values.cast(pl.String)
            json = (
                json_text.of_texts(texts.to_arrow())
                if each is Type.TEXT
                else texts.to_arrow().cast(pa.string())
            )
            yield Found(rows, json, rows[texts.str.len_bytes().to_numpy() > MAX_VALUE_BYTES])

    def _present(self, output: int, types: list[Type]) -> Iterator[tuple[Type, Ints, pl.Series]]:
        for each in types:
            column = self.columns.get(_name(output, each))
            if column is not None and column.null_count() < len(column):
                yield each, np.flatnonzero(column.is_not_null().to_numpy()), column.drop_nulls()


class Program:
    def __init__(self, plan: Plan, slots: tuple[Slot, ...], outputs: Sequence[tuple[Value, Output]]) -> None:
        self.slots = slots
        self.outputs = [output for _, output in outputs]
        self.text_work = {slot: factor for slot, factor in plan.text_work.items() if factor}
        results = {
            _name(i, each): part for i, (value, _) in enumerate(outputs) for each, part in value.parts.items()
        }
        if plan.failures:
            codes = [pl.when(failed).then(pl.lit(i, pl.Int16)) for i, (failed, _) in enumerate(plan.failures)]
            results[_FAILURE] = pl.coalesce(codes)
        self._details = np.array([detail for _, detail in plan.failures], object)
        self._results = list(results)
        self._stages = [*plan.stages, [result.alias(name) for name, result in results.items()]]
        read = {
            name for stage in self._stages for expression in stage for name in expression.meta.root_names()
        }
        size_bytes = sum(len(each.meta.serialize()) for stage in self._stages for each in stage)
        self.compiled_bytes = 4 * size_bytes
        self._rows_at_once = max(1, _ROWS_TIMES_PROGRAM_BYTES // max(1, size_bytes))
        self._inputs = [
            (index, part, name)
            for index in range(len(slots))
            for part in ("type", "number", "text")
            if (name := f"{index}.{part}") in read
        ]

    def text_bytes(self, rows: int, cells: Sequence[Cells]) -> Floats:
        """The most text that evaluating each row can search, build and copy."""
        spent = np.zeros(rows)
        for slot, factor in self.text_work.items():
            spent += float(factor) * (1 if slot is None else cells[slot].pool.size_bytes[cells[slot].other])
        return spent

    def evaluate(self, rows: int, cells: Sequence[Cells]) -> Results:
        """`cells` has a column for each of `slots`."""
        inputs = [cells[index].column(part, name) for index, part, name in self._inputs]
        frame = pl.DataFrame([pl.Series(ZEROS, np.zeros(rows)), *inputs])
        if rows <= self._rows_at_once:
            frame = self._computed(frame)
        else:
            frame = pl.concat(
                [self._computed(part).select(self._results) for part in frame.iter_slices(self._rows_at_once)]
            )
        columns = {name: frame.get_column(name) for name in self._results}
        failure = columns.get(_FAILURE)
        if failure is None or failure.null_count() == rows:
            return Results(columns, _NO_ROWS, self._details[:0])
        failed = np.flatnonzero(failure.is_not_null().to_numpy())
        return Results(columns, failed, self._details[failure.drop_nulls().to_numpy()])

    def _computed(self, frame: pl.DataFrame) -> pl.DataFrame:
        for stage in self._stages:
            frame = frame.with_columns(stage)
        return frame

    def verdicts(self) -> list[bool]:
        """What a condition can come to."""
        if self.slots or self.text_work.get(None, 0) > TEXT_ALLOWANCE_BYTES:
            return [True, False]
        results = self.evaluate(1, [])
        return [] if len(results.failed) else [bool(results.holds()[0])]


def _name(output: int, part: Type) -> str:
    return f"{output} as {part.name}"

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
from pipeline.flows.expressions.values import ZEROS, Plan, Search, Size, Value, total
from pipeline.flows.limits import TEXT_ALLOWANCE_BYTES
from pipeline.flows.pausing import NO_ROWS, Pausable, pieces
from pipeline.messages import json_text
from pipeline.messages.limits import MAX_VALUE_BYTES

MAX_ESCAPED_BYTES = len("\\u0000")
"""What one byte of text can become in JSON."""

_FAILURE = "failure"
_FAILURES_A_COLUMN = 16

# An expression is measured by its serialised size, and work by the most nanoseconds that it can take.
_STEP_BYTES = 8 << 10
_STEP_NS = 120_000_000
_NS_AN_EXPRESSION_BYTE, _NS_A_TEXT_BYTE, _NS_A_COMPARISON = 0.4, 20, 20
_CELLS_AT_ONCE = 4_000_000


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
            yield Found(rows, values.to_arrow(), NO_ROWS)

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
        self.lengthens = plan.lengthens or any(output.expansion > 1 for output in self.outputs)
        self.text_work = {slot: factor for slot, factor in plan.text_work.items() if factor}
        results = {
            _name(i, each): part for i, (value, _) in enumerate(outputs) for each, part in value.parts.items()
        }
        if plan.failures:
            codes: list[pl.Expr] = [
                pl.when(failed).then(pl.lit(i, pl.Int16)) for i, (failed, _) in enumerate(plan.failures)
            ]
            if len(codes) > _FAILURES_A_COLUMN:
                firsts = range(0, len(codes), _FAILURES_A_COLUMN)
                codes = [plan.shared(pl.coalesce(codes[at : at + _FAILURES_A_COLUMN])) for at in firsts]
            results[_FAILURE] = pl.coalesce(codes)
        self._details = np.array([detail for _, detail in plan.failures], object)
        self._results = list(results)

        self._steps: list[list[pl.Expr] | Search] = []
        read: set[str] = set()
        step_bytes = [0]
        stages: list[list[pl.Expr | Search]] = [
            *plan.stages,
            [result.alias(name) for name, result in results.items()],
        ]
        for stage in stages:
            expressions = [each for each in stage if isinstance(each, pl.Expr)]
            read.update(name for each in expressions for name in each.meta.root_names())
            sizes = np.array([len(each.meta.serialize()) for each in expressions], np.int64)
            for part in pieces(sizes, _STEP_BYTES):
                self._steps.append(expressions[part])
                step_bytes.append(int(sizes[part].sum()))
            self._steps += [each for each in stage if isinstance(each, Search)]
        self.compiled_bytes = 4 * sum(step_bytes)
        columns = len(read) + sum(map(len, stages))
        row_ns = max(_NS_AN_EXPRESSION_BYTE * max(step_bytes), _STEP_NS * columns / _CELLS_AT_ONCE)
        self._work_ns = total(
            {None: row_ns},
            total(self.text_work, factor=_NS_A_TEXT_BYTE),
            total(plan.search_work, factor=_NS_A_COMPARISON),
        )
        """A bound on the time that any one step takes for a row."""
        self._inputs = [
            (index, part, name)
            for index in range(len(slots))
            for part in ("type", "number", "text")
            if (name := f"{index}.{part}") in read
        ]

    def text_bytes(self, rows: int, cells: Sequence[Cells]) -> Floats:
        """The most text that evaluating each row can search, build and copy."""
        return _sized(self.text_work, rows, cells)

    def evaluate(self, rows: Ints, cells: Sequence[Cells]) -> Pausable[Results]:
        """`cells` has a column for each of `slots`. `rows` are only for yielding."""
        inputs = [cells[index].column(part, name) for index, part, name in self._inputs]
        frame = pl.DataFrame([pl.Series(ZEROS, np.zeros(len(rows))), *inputs])
        work_ns = _sized(self._work_ns, len(rows), cells)
        done = []
        for part in list(pieces(work_ns, _STEP_NS)) or [slice(0, 0)]:
            some = frame if len(rows[part]) == len(rows) else frame.slice(part.start, len(rows[part]))
            for step in self._steps:
                yield rows[part]
                some = some.with_columns(_chosen(step, some) if isinstance(step, Search) else step)
            done.append([some.get_column(name) for name in self._results])
        columns = {
            name: parts[0] if len(parts) == 1 else pl.concat(parts)
            for name, *parts in zip(self._results, *done, strict=True)
        }
        failure = columns.get(_FAILURE)
        if failure is None or failure.null_count() == len(rows):
            return Results(columns, NO_ROWS, self._details[:0])
        failed = np.flatnonzero(failure.is_not_null().to_numpy())
        return Results(columns, failed, self._details[failure.drop_nulls().to_numpy()])

    def verdicts(self) -> Pausable[tuple[bool, ...]]:
        """What a condition can come to."""
        if self.slots or self.text_work.get(None, 0) > TEXT_ALLOWANCE_BYTES:
            return True, False
        evaluating = self.evaluate(np.zeros(1, np.int64), [])
        try:
            while True:
                next(evaluating)
                yield NO_ROWS
        except StopIteration as end:
            return () if len(end.value.failed) else (bool(end.value.holds()[0]),)


def _sized(size: Size, rows: int, cells: Sequence[Cells]) -> Floats:
    found = np.zeros(rows)
    for slot, factor in size.items():
        if slot is None:
            found += factor
        elif (sizes := cells[slot].pool.size_bytes).any():
            found += float(factor) * sizes[cells[slot].other]
    return found


def _chosen(search: Search, frame: pl.DataFrame) -> pl.Expr:
    if search.result_for_ascii is None:
        return search.result
    texts = frame.get_column(search.text).str
    return search.result_for_ascii if texts.len_bytes().equals(texts.len_chars()) else search.result


def _name(output: int, part: Type) -> str:
    return f"{output} as {part.name}"

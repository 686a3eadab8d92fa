"""Values of an expression as Polars expressions, and the plan that gathers what they need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import polars as pl

from pipeline.errors import Refused
from pipeline.flows.expressions.cells import Type
from pipeline.flows.expressions.patterns import Pattern
from pipeline.flows.limits import MAX_SEARCH_COMPARISONS
from pipeline.messages.limits import MAX_VALUE_BYTES

Size: TypeAlias = Mapping[int | None, float]
"""A bound on bytes of text: a factor for the size of each slot, and a constant under None."""

ZEROS = "zeros"
"""A column that every program may read."""

NAMES = {Type.NUMBER: "a number", Type.BOOLEAN: "a boolean", Type.TEXT: "text", Type.JSON: "JSON"}
_DTYPES = {Type.NUMBER: pl.Float64, Type.BOOLEAN: pl.Boolean, Type.TEXT: pl.String, Type.JSON: pl.String}
_MAX_REPEATED_BYTES = 1_000


@dataclass(frozen=True)
class Value:
    parts: Mapping[Type, pl.Expr]
    """An expression for each type that it may have. In any row, at most one is not null."""
    size: Size = field(default_factory=dict)
    tag: pl.Expr | None = None
    """Each row's `Type`, where that is cheaper to read than the parts."""
    literal: float | str | None = None
    sql: str = ""

    def part(self, wanted: Type) -> pl.Expr:
        return self.parts[wanted] if wanted in self.parts else pl.lit(None, _DTYPES[wanted])

    def has(self, wanted: Type) -> pl.Expr:
        return self.part(wanted).is_not_null() if self.tag is None else self.tag == int(wanted)

    def type(self) -> pl.Expr:
        if self.tag is not None:
            return self.tag
        types = [pl.when(self.has(each)).then(int(each)) for each in self.parts]
        return pl.coalesce(*types, pl.col(ZEROS)).cast(pl.Int8)

    def present(self) -> pl.Expr:
        if self.tag is not None:
            return self.tag != 0
        return either([part.is_not_null() for part in self.parts.values()])


def number(result: pl.Expr) -> Value:
    return Value({Type.NUMBER: result})


def boolean(result: pl.Expr) -> Value:
    return Value({Type.BOOLEAN: result})


def text(result: pl.Expr, size: Size) -> Value:
    return Value({Type.TEXT: result}, size)


def either(conditions: Sequence[pl.Expr]) -> pl.Expr:
    if len(conditions) > 1:
        return either(conditions[::2]) | either(conditions[1::2])
    return conditions[0] if conditions else pl.lit(False)


def total(*sizes: Size, factor: float = 1) -> Size:
    return {slot: factor * sum(size.get(slot, 0) for size in sizes) for each in sizes for slot in each}


def largest(*sizes: Size) -> Size:
    return {slot: max(size.get(slot, 0) for size in sizes) for each in sizes for slot in each}


class Search(NamedTuple):
    """A column that a pattern makes from the column `text`."""

    text: str
    result: pl.Expr
    result_for_ascii: pl.Expr | None


class Plan:
    """What a block's expressions need besides their results: shared columns, failures and a bound on text."""

    def __init__(self) -> None:
        self.stages: list[list[pl.Expr | Search]] = []
        self.failures: list[tuple[pl.Expr, str]] = []
        self.text_work: Size = {}
        self.search_work: Size = {}
        """A bound on the comparisons that any one pattern makes."""
        self.lengthens = False
        """Whether a text can come out longer than any that went into it, changes of case aside."""
        self.place = ""
        self._stage_of: dict[str, int] = {}

    def shared(self, expression: pl.Expr) -> pl.Expr:
        """Something to use in place of an expression any number of times.

        A large one becomes a column, or nesting would multiply its copies.
        """
        if len(expression.meta.serialize()) <= _MAX_REPEATED_BYTES:
            return expression
        return pl.col(self._column(expression.meta.root_names(), expression.alias))

    def search(self, value: Value, pattern: Pattern, use: Callable[[pl.Expr, str], pl.Expr]) -> pl.Expr:
        """Each search is a step of its own. It cannot be paused, so the size of its text is limited."""
        whole = self.shared(self.need(value, Type.TEXT))
        most_bytes = max(MAX_VALUE_BYTES, MAX_SEARCH_COMPARISONS // pattern.width)
        fits = whole.str.len_bytes() <= most_bytes
        self.fail(~fits, f"{value.sql} is over {most_bytes >> 10} KiB, which is too long for this pattern")
        self.search_work = largest(self.search_work, total(value.size, factor=pattern.width))
        text_ = self._column(whole.meta.root_names(), pl.when(fits).then(whole).alias)

        def search(name: str) -> Search:
            for_ascii = use(pl.col(text_), pattern.for_ascii).alias(name) if pattern.for_ascii else None
            return Search(text_, use(pl.col(text_), pattern.text).alias(name), for_ascii)

        return pl.col(self._column([text_], search))

    def _column(self, reads: Sequence[str], named: Callable[[str], pl.Expr | Search]) -> str:
        """Add a column to the first stage that has all that it reads, and give its name."""
        stage = 1 + max((self._stage_of.get(name, -1) for name in reads), default=-1)
        name = f"shared {len(self._stage_of)}"
        self._stage_of[name] = stage
        self.stages += [[] for _ in range(len(self.stages), stage + 1)]
        self.stages[stage].append(named(name))
        return name

    def guard(self, failures: range, reached: pl.Expr) -> None:
        """Let these failures count only in the rows that reach their part of the expression."""
        for i in failures:
            failed, detail = self.failures[i]
            self.failures[i] = reached & failed, detail

    def fail(self, condition: pl.Expr, problem: str) -> None:
        self.failures.append((condition, f"{self.place}: {problem}"))

    def spend(self, *sizes: Size, factor: float = 1) -> None:
        self.text_work = total(self.text_work, total(*sizes, factor=factor))

    def need(self, value: Value, wanted: Type) -> pl.Expr:
        """The value as this type. A row in which it has another fails; if every row would, it is refused."""
        if value.parts and wanted not in value.parts:
            hint = "compare it with something" if wanted is Type.BOOLEAN else "convert it with CAST"
            raise Refused(f"{value.sql} is not {NAMES[wanted]}: {hint}")
        if len(value.parts) > 1:
            self.fail(value.present() & ~value.has(wanted), f"{value.sql} is not {NAMES[wanted]}")
        if wanted is Type.TEXT:
            self.spend(value.size)
        return value.part(wanted)

    def finite(self, result: pl.Expr) -> Value:
        """NaN and infinities are NULL as soon as they arise."""
        result = self.shared(result)
        return number(pl.when(result.is_finite()).then(result))

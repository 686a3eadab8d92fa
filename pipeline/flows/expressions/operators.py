"""Arithmetic, comparisons, choices and casts."""

from collections.abc import Callable, Sequence

import polars as pl

from pipeline.errors import Refused
from pipeline.flows.expressions.cells import Type
from pipeline.flows.expressions.values import (
    NAMES,
    ZEROS,
    Plan,
    Value,
    boolean,
    either,
    largest,
    number,
    text,
    total,
)
from pipeline.messages.limits import MAX_EXACT_INTEGER

_NUMBER_BYTES = 24
_COMPARING_COST = 1 / 32  # Comparing bytes is much cheaper than searching or copying them.


def divided(dividend: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    # Polars multiplies by the reciprocal of a constant, which makes 3 / 10 come out as 0.30000000000000004.
    return dividend / (divisor + pl.col(ZEROS))


def remainder(dividend: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    """With the sign of the dividend, as in SQL."""
    return dividend - divisor * divided(dividend, divisor).truncate()


def bitwise(operation: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> Callable[[pl.Expr, pl.Expr], pl.Expr]:
    return lambda a, b: operation(a.cast(pl.Int64, strict=False), b.cast(pl.Int64, strict=False)).cast(
        pl.Float64
    )


def equal(plan: Plan, left: Value, right: Value) -> pl.Expr:
    """Values of different types are unequal, so a key that changes type has changed."""
    matches = [left.part(each) == right.part(each) for each in _common_types(plan, left, right, list(Type))]
    if len(left.parts) == len(right.parts) == 1:
        return matches[0]
    return pl.coalesce(*matches, pl.when(left.present() & right.present()).then(False))


def same(plan: Plan, left: Value, right: Value) -> pl.Expr:
    """`IS NOT DISTINCT FROM`."""
    return equal(plan, left, right).fill_null(~left.present() & ~right.present())


def ordered(plan: Plan, compare: Callable[[pl.Expr, pl.Expr], pl.Expr], left: Value, right: Value) -> pl.Expr:
    types = _common_types(plan, left, right, [Type.NUMBER, Type.TEXT])
    if not types:
        return pl.lit(None, pl.Boolean)
    mixed = [value for value in (left, right) if len(value.parts) > 1]
    if mixed:
        comparable = either([left.has(each) & right.has(each) for each in types])
        problem = f"{left.sql} and {right.sql} are not two numbers or two texts"
        if len(mixed) == 1:
            problem = f"{mixed[0].sql} is not {NAMES[types[0]]}"
        plan.fail(left.present() & right.present() & ~comparable, problem)
    return pl.coalesce([compare(left.part(each), right.part(each)) for each in types])


def _common_types(plan: Plan, left: Value, right: Value, allowed: list[Type]) -> list[Type]:
    types = [each for each in allowed if each in left.parts and each in right.parts]
    if not types and left.parts and right.parts:
        a, b = (NAMES[min(value.parts)] for value in (left, right))
        raise Refused(f"cannot compare {left.sql} ({a}) with {right.sql} ({b}): convert with CAST")
    if left.literal is None and right.literal is None and {Type.TEXT, Type.JSON} & set(types):
        plan.spend(left.size, right.size, factor=_COMPARING_COST)
    return types


def first_true(plan: Plan, conditions: Sequence[pl.Expr]) -> pl.Expr:
    """The place of the first condition that is true in each row, or else the place after the last."""
    places = [pl.when(each).then(pl.lit(i, pl.Int16)) for i, each in enumerate(conditions)]
    return plan.shared(pl.coalesce(*places, pl.lit(len(places), pl.Int16)))


def chosen(choices: Sequence[tuple[pl.Expr, Value]]) -> Value:
    """In each row, the value whose condition is true. At most one is."""
    parts = {
        each: pl.coalesce(
            [pl.when(taken).then(value.parts[each]) for taken, value in choices if each in value.parts]
        )
        for each in Type
        if any(each in value.parts for _, value in choices)
    }
    return Value(parts, largest(*(value.size for _, value in choices)))


def as_text(value: Value) -> Value:
    parts = dict(value.parts)
    if Type.NUMBER in parts:
        digits = parts[Type.NUMBER]
        is_whole = (digits == digits.floor()) & (digits.abs() <= float(MAX_EXACT_INTEGER))
        whole = digits.cast(pl.Int64, strict=False).cast(pl.String)
        parts[Type.NUMBER] = pl.when(is_whole).then(whole).otherwise(digits.cast(pl.String))
    texts = [part.cast(pl.String) for part in parts.values()] or [value.part(Type.TEXT)]
    spelled = Type.NUMBER in parts or Type.BOOLEAN in parts
    return text(pl.coalesce(texts), total(value.size, {None: _NUMBER_BYTES * spelled}))


def as_number(plan: Plan, value: Value) -> Value:
    written = _written(plan, value)
    read = pl.coalesce(
        value.part(Type.NUMBER),
        value.part(Type.BOOLEAN).cast(pl.Float64),
        written.cast(pl.Float64, strict=False),
    )
    return plan.finite(read)


def as_integer(plan: Plan, value: Value) -> Value:
    """Digits that a double cannot hold stay exact, as JSON."""
    whole = plan.shared(as_number(plan, value).part(Type.NUMBER)).truncate()
    if not {Type.TEXT, Type.JSON} & set(value.parts):
        return number(whole)
    digits = plan.shared(
        _written(plan, value).str.extract(r"^\+?(-?[0-9]{16,})$").str.replace(r"^(-?)0+", "$1")
    )
    magnitude, limit = digits.str.strip_prefix("-"), str(MAX_EXACT_INTEGER)
    length = magnitude.str.len_bytes()
    is_long = ((length > len(limit)) | ((length == len(limit)) & (magnitude > limit))) & whole.is_not_null()
    is_long = plan.shared(is_long.fill_null(False))
    return Value(
        {Type.NUMBER: pl.when(~is_long).then(whole), Type.JSON: pl.when(is_long).then(digits)}, value.size
    )


def as_boolean(plan: Plan, value: Value) -> Value:
    word = plan.shared(_written(plan, value).str.to_lowercase())
    said = pl.when(word.is_in(["true", "t", "yes", "on", "1"])).then(True)
    read = said.when(word.is_in(["false", "f", "no", "off", "0"])).then(False)
    return boolean(pl.coalesce(value.part(Type.BOOLEAN), value.part(Type.NUMBER) != 0, read))


def _written(plan: Plan, value: Value) -> pl.Expr:
    plan.spend(value.size)
    return pl.coalesce(value.part(Type.TEXT), value.part(Type.JSON)).str.strip_chars(" \t\r\n")

"""The functions that an expression may call. Each sees one record, and gives the same result every time."""

import math
import re
from collections.abc import Callable
from typing import TypeAlias

import polars as pl

from pipeline.errors import Refused
from pipeline.flows.expressions import operators, patterns
from pipeline.flows.expressions.cells import Type
from pipeline.flows.expressions.values import ZEROS, Plan, Value, boolean, number, text, total
from pipeline.messages.limits import MAX_VALUE_BYTES

Function: TypeAlias = Callable[..., Value]
"""It takes the plan and then its arguments; its signature says how many."""

_LAST_MS = 253_402_300_799_999  # The end of the year 9999.
_JSON_PATH = re.compile(r"\$(\.[A-Za-z_][A-Za-z0-9_]*|\[[0-9]{1,6}\]|\[\"[^\"'\\\x00-\x1f]+\"\])+")


def _of_number(operation: Callable[[pl.Expr], pl.Expr]) -> Function:
    return lambda plan, x: plan.finite(operation(plan.need(x, Type.NUMBER)))


def _of_number_in_range(operation: Callable[[pl.Expr], pl.Expr]) -> Function:
    """Its result is always finite, and needs no check."""
    return lambda plan, x: number(operation(plan.need(x, Type.NUMBER)))


def of_two_numbers(operation: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> Function:
    return lambda plan, x, y: plan.finite(operation(plan.need(x, Type.NUMBER), plan.need(y, Type.NUMBER)))


def _of_numbers(operation: Callable[[list[pl.Expr]], pl.Expr]) -> Function:
    return lambda plan, x, *more: number(operation([plan.need(each, Type.NUMBER) for each in (x, *more)]))


def _of_time(field: Callable[[pl.Expr], pl.Expr]) -> Function:
    def function(plan: Plan, ms: Value) -> Value:
        time = plan.need(ms, Type.NUMBER)
        time = pl.when(time.is_between(0, _LAST_MS)).then(time).cast(pl.Int64).cast(pl.Datetime("ms"))
        return number(field(time).cast(pl.Float64))

    return function


def _of_text(operation: Callable[[pl.Expr], pl.Expr]) -> Function:
    return lambda plan, text_: text(operation(plan.need(text_, Type.TEXT)), text_.size)


def _of_two_texts(test: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> Function:
    return lambda plan, text_, part: boolean(test(plan.need(text_, Type.TEXT), plan.need(part, Type.TEXT)))


def constant_text(value: Value, *, empty: bool = False) -> str:
    if not isinstance(value.literal, str) or not (value.literal or empty):
        raise Refused(
            f"{value.sql} must be a fixed text{'' if empty else ', not empty'}: write it in single quotes"
        )
    return value.literal


def _constant_integer(value: Value, low: int, high: int = MAX_VALUE_BYTES) -> int:
    if (
        not isinstance(value.literal, float)
        or not value.literal.is_integer()
        or not low <= value.literal <= high
    ):
        raise Refused(f"{value.sql} must be a fixed whole number: write one from {low} to {high}")
    return int(value.literal)


def _round(plan: Plan, x: Value, digits: Value | None = None) -> Value:
    decimals = _constant_integer(digits, 0, 15) if digits else 0
    return plan.finite(plan.need(x, Type.NUMBER).round(decimals, "half_away_from_zero"))


def _power(plan: Plan, x: Value, y: Value) -> Value:
    base, exponent = plan.need(x, Type.NUMBER), plan.need(y, Type.NUMBER)
    if y.literal is not None:
        return plan.finite(base.pow(exponent))
    # Polars has shortcuts for these constant exponents, which round otherwise, and it takes a column of one
    # row for a constant. Taking them for every row keeps the size of a batch from showing.
    shortcuts = [pl.when(exponent == each).then(base.pow(each)) for each in (0.5, *map(float, range(2, 10)))]
    return plan.finite(pl.coalesce(*shortcuts, base.pow(exponent)))


def _log10(x: pl.Expr) -> pl.Expr:
    # Polars divides two natural logarithms, which makes that of 1000 come out just under 3.
    nearest = x.log10().round()
    return pl.when(pl.lit(10.0).pow(nearest) == x).then(nearest).otherwise(x.log10())


def _substr(plan: Plan, text_: Value, start: Value, count: Value | None = None) -> Value:
    length = _constant_integer(count, 0) if count else None
    return text(plan.need(text_, Type.TEXT).str.slice(_constant_integer(start, 1) - 1, length), text_.size)


def _left(plan: Plan, text_: Value, count: Value) -> Value:
    return text(plan.need(text_, Type.TEXT).str.head(_constant_integer(count, 0)), text_.size)


def _right(plan: Plan, text_: Value, count: Value) -> Value:
    return text(plan.need(text_, Type.TEXT).str.tail(_constant_integer(count, 0)), text_.size)


def _replace(plan: Plan, text_: Value, old: Value, new: Value) -> Value:
    before, after = constant_text(old), constant_text(new, empty=True)
    size = total(text_.size, factor=max(1, len(after.encode()) / len(before.encode())))
    plan.spend(size)
    plan.lengthens = True
    return text(plan.need(text_, Type.TEXT).str.replace_all(before, after, literal=True), size)


def _split_part(plan: Plan, text_: Value, separator: Value, place: Value) -> Value:
    pieces = plan.need(text_, Type.TEXT).str.split(constant_text(separator))
    piece = pieces.list.get(_constant_integer(place, 1) - 1, null_on_oob=True)
    return text(pl.when(text_.has(Type.TEXT)).then(piece.fill_null("")), text_.size)


def joined(plan: Plan, values: list[Value], *, skip_nulls: bool) -> Value:
    texts, plan.lengthens = list(map(operators.as_text, values)), True
    result = pl.concat_str([plan.need(each, Type.TEXT) for each in texts], ignore_nulls=skip_nulls)
    return text(result, total(*(each.size for each in texts)))


def _regexp_like(plan: Plan, text_: Value, pattern: Value) -> Value:
    return boolean(plan.search(text_, patterns.checked(constant_text(pattern)), patterns.contains))


def _regexp_extract(plan: Plan, text_: Value, pattern: Value, group: Value | None = None) -> Value:
    regex, index = patterns.checked(constant_text(pattern)), _constant_integer(group, 0, 9) if group else 0
    # Each group's place is copied at each place in the pattern.
    regex = regex._replace(width=regex.width * (1 + regex.text.count("(") // 16))
    return text(plan.search(text_, regex, lambda each, written: each.str.extract(written, index)), text_.size)


def _json_extract_string(plan: Plan, json: Value, path: Value) -> Value:
    if not _JSON_PATH.fullmatch(steps := constant_text(path)):
        raise Refused(f"{path.sql} is not a plain JSON path: write it like '$.phases[0][\"L 1\"]'")
    plan.spend(json.size)
    return text(plan.need(json, Type.JSON).str.json_path_match(steps), json.size)


def _nullif(plan: Plan, value: Value, unwanted: Value) -> Value:
    return operators.chosen([(plan.shared(~operators.equal(plan, value, unwanted).fill_null(False)), value)])


def _typeof(_: Plan, value: Value) -> Value:
    names = pl.Series(["null", *(each.name.lower() for each in Type)])
    return text(pl.lit(names).gather(value.type()), {None: len("boolean")})


FUNCTIONS: dict[str, Function] = {
    "abs": _of_number_in_range(pl.Expr.abs),
    "sign": _of_number_in_range(pl.Expr.sign),
    "ceil": _of_number_in_range(pl.Expr.ceil),
    "ceiling": _of_number_in_range(pl.Expr.ceil),
    "floor": _of_number_in_range(pl.Expr.floor),
    "trunc": _of_number_in_range(pl.Expr.truncate),
    "round": _round,
    "sqrt": _of_number(pl.Expr.sqrt),
    "exp": _of_number(pl.Expr.exp),
    "ln": _of_number(pl.Expr.log),
    "log10": _of_number(_log10),
    "pow": _power,
    "power": _power,
    "mod": of_two_numbers(operators.remainder),
    "sin": _of_number(pl.Expr.sin),
    "cos": _of_number(pl.Expr.cos),
    "tan": _of_number(pl.Expr.tan),
    "asin": _of_number(pl.Expr.arcsin),
    "acos": _of_number(pl.Expr.arccos),
    "atan": _of_number(pl.Expr.arctan),
    "atan2": of_two_numbers(lambda y, x: pl.arctan2(y + pl.col(ZEROS), x + pl.col(ZEROS))),
    "radians": _of_number(pl.Expr.radians),
    "degrees": _of_number(pl.Expr.degrees),
    "pi": lambda _: number(pl.lit(math.pi, pl.Float64)),
    "least": _of_numbers(pl.min_horizontal),
    "greatest": _of_numbers(pl.max_horizontal),
    "year": _of_time(lambda time: time.dt.year()),
    "month": _of_time(lambda time: time.dt.month()),
    "day": _of_time(lambda time: time.dt.day()),
    "isodow": _of_time(lambda time: time.dt.weekday()),
    "hour": _of_time(lambda time: time.dt.hour()),
    "minute": _of_time(lambda time: time.dt.minute()),
    "lower": _of_text(lambda each: each.str.to_lowercase()),
    "upper": _of_text(lambda each: each.str.to_uppercase()),
    "trim": _of_text(lambda each: each.str.strip_chars()),
    "ltrim": _of_text(lambda each: each.str.strip_chars_start()),
    "rtrim": _of_text(lambda each: each.str.strip_chars_end()),
    "length": lambda plan, text_: number(plan.need(text_, Type.TEXT).str.len_chars().cast(pl.Float64)),
    "substr": _substr,
    "substring": _substr,
    "left": _left,
    "right": _right,
    "replace": _replace,
    "split_part": _split_part,
    "concat": lambda plan, first, *more: joined(plan, [first, *more], skip_nulls=True),
    "starts_with": _of_two_texts(lambda each, part: each.str.starts_with(part)),
    "ends_with": _of_two_texts(lambda each, part: each.str.ends_with(part)),
    "contains": _of_two_texts(lambda each, part: each.str.contains(part, literal=True)),
    "regexp_like": _regexp_like,
    "regexp_extract": _regexp_extract,
    "json_extract_string": _json_extract_string,
    "nullif": _nullif,
    "typeof": _typeof,
}

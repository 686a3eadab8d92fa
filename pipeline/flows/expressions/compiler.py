"""Compile the expressions of one block. What is not named here is refused."""

import inspect
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TypeVar

import polars as pl
from sqlglot import exp

from pipeline.errors import Refused
from pipeline.flows.expressions import functions, operators, patterns
from pipeline.flows.expressions.cells import Type
from pipeline.flows.expressions.functions import FUNCTIONS, of_two_numbers
from pipeline.flows.expressions.names import Names
from pipeline.flows.expressions.program import MAX_ESCAPED_BYTES, Output, Program
from pipeline.flows.expressions.values import Plan, Value, boolean, either, number
from pipeline.flows.pausing import NO_ROWS, Pausable
from pipeline.flows.suggestions import shortened, suggest
from pipeline.messages.limits import MAX_EXACT_INTEGER

_T = TypeVar("_T")


def _comparison(compare: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> functions.Function:
    return lambda plan, a, b: boolean(operators.ordered(plan, compare, a, b))


def _like(plan: Plan, text: Value, pattern: Value, *, ignore_case: bool) -> Value:
    regex = patterns.of_like(functions.constant_text(pattern, empty=True), ignore_case=ignore_case)
    return boolean(plan.search(text, regex, patterns.contains))


_BINARY: dict[type[exp.Expr], functions.Function] = {
    exp.Add: of_two_numbers(operator.add),
    exp.Sub: of_two_numbers(operator.sub),
    exp.Mul: of_two_numbers(operator.mul),
    exp.Div: of_two_numbers(operators.divided),
    exp.Mod: of_two_numbers(operators.remainder),
    exp.BitwiseAnd: of_two_numbers(operators.bitwise(operator.and_)),
    exp.BitwiseOr: of_two_numbers(operators.bitwise(operator.or_)),
    exp.LT: _comparison(operator.lt),
    exp.LTE: _comparison(operator.le),
    exp.GT: _comparison(operator.gt),
    exp.GTE: _comparison(operator.ge),
    exp.EQ: lambda plan, a, b: boolean(operators.equal(plan, a, b)),
    exp.NEQ: lambda plan, a, b: boolean(~operators.equal(plan, a, b)),
    exp.NullSafeEQ: lambda plan, a, b: boolean(operators.same(plan, a, b)),
    exp.NullSafeNEQ: lambda plan, a, b: boolean(~operators.same(plan, a, b)),
    exp.DPipe: lambda plan, a, b: functions.joined(plan, [a, b], skip_nulls=False),
    exp.Like: partial(_like, ignore_case=False),
    exp.ILike: partial(_like, ignore_case=True),
}
_CASTS: dict[str, tuple[functions.Function, str]] = {
    "DOUBLE": (operators.as_number, "a number"),
    "BIGINT": (operators.as_integer, "a number"),
    "BOOLEAN": (operators.as_boolean, "a boolean"),
    "TEXT": (lambda _, value: operators.as_text(value), "text"),
}
_ADVICE = {
    **dict.fromkeys(
        ["sum", "avg", "count", "lag", "lead", "first", "last", "stddev", "median", "row_number"],
        "an expression sees one record, and earlier ones through latest",
    ),
    **dict.fromkeys(["min", "max"], "an expression sees one record; use least or greatest"),
    **dict.fromkeys(["now", "random", "rand", "uuid"], "a replay must give the same result; use msg.ts"),
    "log": "use ln or log10",
}
_CHOOSERS = ["coalesce", "ifnull", "if"]


class Compiler:
    def __init__(self, latest_names: Mapping[str, str]) -> None:
        self._plan = Plan()
        self._names = Names(latest_names)
        self._outputs: list[tuple[Value, Output]] = []

    def add(self, tree: exp.Expr, place: str, *, condition: bool) -> Pausable[None]:
        for call in tree.find_all(exp.Anonymous):
            if call.name.lower().startswith("regexp_") and len(call.expressions) > 1:
                # Checking a pattern is slow, so each has a step. A refusal comes again below, in its order.
                yield NO_ROWS
                with suppress(Refused):
                    patterns.checked(call.expressions[1].unnest().name)
        yield NO_ROWS
        self._plan.place = place
        value = boolean(self._truth(tree).fill_null(False)) if condition else self._value(tree)
        self._plan.spend(value.size)
        self._outputs.append((value, _output(tree, value)))

    def program(self) -> Program:
        return Program(self._plan, tuple(self._names.slots), self._outputs)

    def _value(self, node: exp.Expr) -> Value:
        value = self._compiled(node)
        parts = {each: self._plan.shared(part) for each, part in value.parts.items()}
        return replace(value, parts=parts, sql=shortened(node.sql(comments=False, normalize_functions=False)))

    def _truth(self, node: exp.Expr) -> pl.Expr:
        return self._plan.need(self._value(node), Type.BOOLEAN)

    def _compiled(self, node: exp.Expr) -> Value:
        value = self._affirmed(node)
        return boolean(~value.part(Type.BOOLEAN)) if node.args.get("negate") else value

    def _affirmed(self, node: exp.Expr) -> Value:
        plan = self._plan
        match node:
            case exp.Paren():
                return self._value(node.this)
            case exp.Column() | exp.Dot():
                return self._names.value(node)
            case exp.Null():
                return Value({})
            case exp.Boolean():
                return boolean(pl.lit(node.this))
            case exp.Literal(is_string=True):
                return Value(
                    {Type.TEXT: pl.lit(node.name)}, {None: len(node.name.encode())}, literal=node.name
                )
            case exp.Literal():
                return _number_literal(node.name)
            case exp.Neg(this=exp.Literal(is_string=False) as digits):
                return _number_literal(f"-{digits.name}")
            case exp.Neg():
                return number(-plan.need(self._value(node.this), Type.NUMBER))
            case exp.Not():
                return boolean(~self._truth(node.this))
            case exp.And() | exp.Or():
                left, is_and = self._truth(node.this), isinstance(node, exp.And)
                right, failures = self._guardable(self._truth, node.expression)
                plan.guard(failures, left.ne_missing(not is_and))
                return boolean(left & right if is_and else left | right)
            case exp.Is(expression=exp.Null()):
                return boolean(~self._value(node.this).present())
            case exp.Is(expression=exp.Boolean()):
                return boolean(operators.same(plan, self._value(node.this), self._value(node.expression)))
            case exp.In() if node.expressions:
                value = self._value(node.this)
                return boolean(
                    either([operators.equal(plan, value, self._value(x)) for x in node.expressions])
                )
            case exp.Between() if not node.args.get("symmetric"):
                value, low, high = (self._value(node.args[name]) for name in ("this", "low", "high"))
                above = operators.ordered(plan, operator.ge, value, low)
                return boolean(above & operators.ordered(plan, operator.le, value, high))
            case exp.Case():
                cases = [(each.this, each.args["true"]) for each in node.args["ifs"]]
                return self._case(node.this, cases, node.args.get("default"))
            case exp.Cast() if node.to.sql() in _CASTS and not node.args.get("default"):
                convert, wanted = _CASTS[node.to.sql()]
                value = self._value(node.this)
                result = convert(plan, value)
                if not isinstance(node, exp.TryCast):
                    plan.fail(value.present() & ~result.present(), f"{value.sql} cannot be read as {wanted}")
                return result
            case exp.Anonymous():
                return self._call(node.name.lower(), node.expressions)
            case exp.Binary() if type(node) in _BINARY:
                left_value, right_value = self._value(node.this), self._value(node.expression)
                return _BINARY[type(node)](plan, left_value, right_value)
        raise Refused(
            f"{shortened(node.sql())!r} is not an expression that flows know: look for a missing operator, "
            "and put double quotes round a key with spaces in it"
        )

    def _call(self, name: str, arguments: Sequence[exp.Expr]) -> Value:
        match name, arguments:
            case ("coalesce", [_, *_]) | ("ifnull", [_, _]):
                return self._coalesce(arguments)
            case "if", [condition, then, otherwise]:
                return self._case(None, [(condition, then)], otherwise)
        if name in _CHOOSERS:
            raise Refused(
                f"{name} has the wrong number of arguments: write if(test, a, b), or coalesce(a, b)"
            )
        if name not in FUNCTIONS:
            advice = _ADVICE.get(name) or suggest(name, [*FUNCTIONS, *_CHOOSERS])
            raise Refused(f"unknown function {shortened(name)!r}: {advice}")
        signature = inspect.signature(FUNCTIONS[name])
        try:
            signature.bind(self._plan, *arguments)
        except TypeError:
            expected = ", ".join(each.strip("_") for each in list(signature.parameters)[1:])
            raise Refused(f"{name} has the wrong number of arguments: write {name}({expected})") from None
        return FUNCTIONS[name](self._plan, *map(self._value, arguments))

    def _guardable(self, compile_: Callable[[exp.Expr], _T], node: exp.Expr) -> tuple[_T, range]:
        """A part that some rows may not need, and the places of its failures in the plan."""
        first = len(self._plan.failures)
        return compile_(node), range(first, len(self._plan.failures))

    def _case(
        self, subject: exp.Expr | None, cases: list[tuple[exp.Expr, exp.Expr]], default: exp.Expr | None
    ) -> Value:
        plan, compared = self._plan, self._value(subject) if subject else None

        def holds(test: exp.Expr) -> pl.Expr:
            return operators.equal(plan, compared, self._value(test)) if compared else self._truth(test)

        tests = [self._guardable(holds, test) for test, _ in cases]
        results = [
            self._guardable(self._value, result) for result in (*(r for _, r in cases), default) if result
        ]
        choice = operators.first_true(plan, [test for test, _ in tests])
        for i, (_, failures) in enumerate(tests[1:], 1):
            plan.guard(failures, choice >= i)
        for i, (_, failures) in enumerate(results):
            plan.guard(failures, choice == i)
        return operators.chosen([(choice == i, value) for i, (value, _) in enumerate(results)])

    def _coalesce(self, arguments: Sequence[exp.Expr]) -> Value:
        results = [self._guardable(self._value, argument) for argument in arguments]
        choice = operators.first_true(self._plan, [value.present() for value, _ in results[:-1]])
        for i, (_, failures) in enumerate(results[1:], 1):
            self._plan.guard(failures, choice >= i)
        return operators.chosen([(choice == i, value) for i, (value, _) in enumerate(results)])


def _output(tree: exp.Expr, value: Value) -> Output:
    fixed = "".join(each.name for each in tree.find_all(exp.Literal) if each.is_string)
    escaping = MAX_ESCAPED_BYTES if re.search(r"[\x00-\x1f]", fixed) else 1 + bool({'"', "\\"} & set(fixed))
    return Output(
        is_number=set(value.parts) <= {Type.NUMBER},
        may_be_object=Type.JSON in value.parts,
        size=value.size,
        expansion=_expansion(tree),
        escaping=escaping,
    )


def _expansion(node: exp.Expr) -> float:
    """A letter can take three times as many bytes in the other case."""
    changes_case = isinstance(node, exp.Anonymous) and node.name.lower() in ("lower", "upper")
    return (3 if changes_case else 1) * max(map(_expansion, node.iter_expressions()), default=1)


def _number_literal(digits: str) -> Value:
    try:
        value = float(digits)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise Refused(f"{shortened(digits)} is not a number that can be stored: write one like 1.5 or 2e9")
    if digits.lstrip("-").isdigit() and abs(exact := int(Decimal(digits))) > MAX_EXACT_INTEGER:
        return Value({Type.JSON: pl.lit(str(exact))}, {None: len(digits)})
    return Value({Type.NUMBER: pl.lit(value, pl.Float64)}, literal=value)

"""Flows as the manual describes them, one record at a time.

It shares no code with the engine. Numbers are floats, texts are str, booleans are bool, and JSON values are
dicts, lists and the ints that no float holds. It leaves out the allowance of text, which random flows never
come near. An expression or a step is a tuple that starts with its name.
"""

import json
import math
import operator
import unicodedata
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import NamedTuple

DEFAULT_STEPS = [
    ("if", ("=", ("msg", "kind"), ("literal", "telemetry")), [("save_telemetry",)], [("save_attributes",)])
]


class Result(NamedTuple):
    saved_as: str | None = None
    """"telemetry", "attributes" or None."""
    values: dict | None = None
    failed: bool = False
    skipped_values: int = 0


class FlowError(Exception):
    pass


def run(steps, values, *, kind, device, ts, metadata, latest):
    """What becomes of one record. `latest(key)` gives the device's `(ts, value)`, or None."""
    values = {key: normal(value) for key, value in values.items() if normal(value) is not None}
    record = _Record(values, {"kind": kind, "device": device, "ts": float(ts)}, metadata, latest)
    try:
        return record.run(steps, {}) or Result()
    except FlowError:
        return Result(failed=True)


def normal(value):
    if type(value) is int and abs(value) <= 2**53:
        return float(value)
    return None if type(value) is float and not math.isfinite(value) else value


def identity(value):
    """Something to compare values by, since Python takes True for 1."""
    return _type(value), _json(value) if _type(value) == "json" else value


class _Record:
    def __init__(self, values, msg, metadata, latest):
        self.values, self.msg, self.metadata, self.latest = values, msg, metadata, latest
        self.skipped = 0

    def run(self, steps, names):
        """A result, or None if the record comes out at the end."""
        for step in steps:
            match step:
                case ("save_telemetry" | "save_attributes" as block,):
                    return Result(block.removeprefix("save_"), self.values, False, self.skipped)
                case "filter", condition:
                    if not self.typed(condition, "boolean", names):
                        return Result()
                case "if", condition, then, otherwise:
                    if result := self.run(
                        then if self.typed(condition, "boolean", names) else otherwise, names
                    ):
                        return result
                case "latest", more:
                    names = names | more
                case "set", expressions:
                    computed = {key: self.value(each, names) for key, each in expressions.items()}
                    self.replace((self.values | computed).items())
                case "rename", new:
                    moved = [(new[key], value) for key, value in self.values.items() if key in new]
                    gone = {*new, *dict(moved)}
                    self.replace([*(item for item in self.values.items() if item[0] not in gone), *moved])
                case ("keep" | "drop" as block, globs):
                    self.values = {
                        key: value
                        for key, value in self.values.items()
                        if any(key == glob or fnmatchcase(key, glob) for glob in globs) == (block == "keep")
                    }
                case ("flatten",):
                    self.replace([leaf for item in self.values.items() for leaf in _leaves(*item)])
                case _:
                    raise NotImplementedError(step)
        return None

    def replace(self, items):
        self.values = {}
        for key, value in items:
            if value is None:
                self.skipped += 1
                continue
            too_long = len(key.encode()) > 255 or len(_text(value).encode()) > 65_536
            if too_long or key in self.values or any(unicodedata.category(c) == "Cc" for c in key):
                raise FlowError
            self.values[key] = value
        if len(self.values) > 2000:
            raise FlowError

    def typed(self, expression, wanted, names):
        value = self.value(expression, names)
        if value is not None and _type(value) != wanted:
            raise FlowError
        return value

    def value(self, expression, names):
        match expression:
            case "literal", value:
                return normal(value)
            case "key", key:
                return self.values.get(key)
            case "msg", field:
                return self.msg[field]
            case "metadata", name:
                return self.metadata.get(name)
            case ("latest" | "latest_ts" as origin, name):
                found = self.latest(names[name])
                return normal(found[origin == "latest"]) if found else None
            case ("AND" | "OR" as word, left, right):
                decisive = word == "OR"
                if (a := self.typed(left, "boolean", names)) is decisive:
                    return decisive
                if (b := self.typed(right, "boolean", names)) is decisive:
                    return decisive
                return None if None in (a, b) else not decisive
            case "CASE", test, then, otherwise:
                return self.value(then if self.typed(test, "boolean", names) else otherwise, names)
            case "coalesce", first, second:
                value = self.value(first, names)
                return self.value(second, names) if value is None else value
            case name, *arguments if name in _STRICT:
                wanted, function = _STRICT[name]
                values = [self.typed(each, wanted, names) for each in arguments]
                try:
                    return None if None in values else normal(function(*values))
                except (ArithmeticError, ValueError):
                    return None
            case name, *arguments:
                return _LENIENT[name](*(self.value(each, names) for each in arguments))


def _type(value):
    return {type(None): "null", float: "number", bool: "boolean", str: "text"}.get(type(value), "json")


def _json(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _leaves(key, value):
    if isinstance(value, dict) and value:
        return [leaf for name, inner in value.items() for leaf in _leaves(f"{key}.{name}", inner)]
    return [(key, normal(value))]


def _text(value):
    if value is None or isinstance(value, str):
        return value
    if type(value) is not float:
        return _json(value)
    if value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    return (
        format(Decimal(repr(value)), "f") if 1e-5 <= abs(value) < 1e16 else repr(value).replace("e-0", "e-")
    )


def _try_number(value):
    try:
        return None if isinstance(value, dict | list | None) else normal(float(value))
    except ValueError:
        return None


def _number(value):
    if value is not None and _try_number(value) is None:
        raise FlowError
    return _try_number(value)


def _equal(a, b):
    return None if a is None or b is None else identity(a) == identity(b)


def _ordered(compare):
    def function(a, b):
        if a is None or b is None:
            return None
        if _type(a) != _type(b) or _type(a) not in ("number", "text"):
            raise FlowError
        return compare(a, b)

    return function


def _among(value, *choices):
    verdicts = [_equal(value, choice) for choice in choices]
    return True if True in verdicts else None if None in verdicts else False


# These want one type, and give NULL for a NULL.
_STRICT = {
    "+": ("number", operator.add),
    "-": ("number", operator.sub),
    "*": ("number", operator.mul),
    "/": ("number", operator.truediv),
    "%": ("number", lambda a, b: a - b * math.trunc(a / b)),
    "abs": ("number", abs),
    "sqrt": ("number", math.sqrt),
    "floor": ("number", lambda a: float(math.floor(a))),
    "round": ("number", lambda a: float(Decimal(a).to_integral_value("ROUND_HALF_UP"))),
    "NOT": ("boolean", operator.not_),
    "lower": ("text", str.lower),
    "upper": ("text", str.upper),
    "length": ("text", len),
    "starts_with": ("text", str.startswith),
    "LIKE": ("text", lambda text, pattern: fnmatchcase(text, pattern.replace("%", "*").replace("_", "?"))),
}
_LENIENT = {
    "=": _equal,
    "<>": lambda a, b: None if _equal(a, b) is None else not _equal(a, b),
    "<": _ordered(operator.lt),
    "<=": _ordered(operator.le),
    ">": _ordered(operator.gt),
    ">=": _ordered(operator.ge),
    "IS DISTINCT FROM": lambda a, b: identity(a) != identity(b),
    "IS NULL": lambda a: a is None,
    "IN": _among,
    "||": lambda a, b: None if a is None or b is None else _text(a) + _text(b),
    "nullif": lambda a, b: None if _equal(a, b) else a,
    "typeof": _type,
    "CAST TEXT": _text,
    "CAST DOUBLE": _number,
    "TRY_CAST DOUBLE": _try_number,
}

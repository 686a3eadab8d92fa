"""A schema for the same bytes as a writer's, in the few types that the batch decoder reads safely.

The decoder panics on `bytes`, `fixed` and most logical types, and treats unions in several ways. In this one,
a record's fields are named by position, an enum is its index, and each branch of a union is a record.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

from pipeline.messages.avro.shapes import Shape

_SAME_BYTES = {"int": "long", "enum": "long", "string": "bytes"}


def schema_for(shape: Shape, *, sized_tails: bool = False) -> Any:
    """No type but `fixed` spans 1 to 3 arbitrary bytes. With `sized_tails`, such a tail has a length."""
    return _schema(shape, map("T{}".format, count()), sized_tails)


def has_tails(shape: Shape) -> bool:
    return any(each.type == "fixed" and each.least_bytes % 4 for each in shape.walk())


def field_name(place: int) -> str:
    return f"f{place}"


def cells_per_byte(shape: Shape) -> float:
    """How far a value can grow when decoded: an absent branch takes no bytes, and a cell in each column."""
    items = [each.parts[0] for each in shape.walk() if each.type in ("array", "map")]
    return max((_cells(item) / max(item.least_bytes, 1) for item in items), default=1)


def cells_per_value(shape: Shape) -> int:
    """The decoder reserves a cell in every column for every value."""
    return sum(_cells(each) if each.type == "fixed" else 1 for each in shape.walk())


def _cells(shape: Shape) -> int:
    if shape.type == "fixed":
        return 1 + shape.least_bytes // 4
    return 1 if shape.type in ("array", "map") else 1 + sum(map(_cells, shape.parts))


def _schema(shape: Shape, names: Iterator[str], sized_tails: bool) -> Any:
    def record(*types: Any) -> dict[str, Any]:
        fields = [{"name": field_name(place), "type": each} for place, each in enumerate(types) if each]
        return {"type": "record", "name": next(names), "fields": fields}

    parts = [_schema(part, names, sized_tails) if part.least_bytes else None for part in shape.parts]
    match shape.type:
        case "record":
            return record(*parts)
        case "union":
            return [record(part or "null") for part in parts]
        case "array":
            return {"type": "array", "items": parts[0]}
        case "map":
            return {"type": "map", "values": parts[0]} if parts[0] else {"type": "array", "items": "bytes"}
        case "fixed":
            words, size = divmod(shape.least_bytes, 4)
            tail = {"type": "fixed", "name": next(names), "size": size}
            return record(*["float"] * words, size and ("bytes" if sized_tails else tail))
        case "cut":
            return {"type": "enum", "name": next(names), "symbols": []}  # No bytes are a value of it.
    return _SAME_BYTES.get(shape.type, shape.type)

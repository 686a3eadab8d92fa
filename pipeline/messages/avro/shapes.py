"""An Avro schema as a finite tree, with named types written out and recursion unrolled."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import fastavro
import msgspec
from fastavro.schema import SchemaParseException

from pipeline.errors import Refused

MAX_TYPES = 2_000
MAX_DEPTH = 24
MAX_BRANCHES = 127
_RECURSIONS = (8, 4, 2, 1)
_PRIMITIVES = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})


@dataclass(frozen=True)
class Shape:
    type: str
    """Avro's name for it, `union`, or `cut` where recursion goes no further."""
    parts: Sequence["Shape"] = ()
    """A record's fields, a union's branches, or the one type that an array or map holds."""
    name: str = ""
    """Without its namespace, which resolution ignores."""
    labels: Sequence[str] = ()
    """The names of a record's fields, or an enum's symbols."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    logical_type: str = ""
    least_bytes: int = 1
    scale: int = 0
    """A decimal's digits after the point."""

    def walk(self) -> Iterator["Shape"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def __str__(self) -> str:
        if self.name:
            return f"{self.type} {self.name}"
        return f"{self.type}<{', '.join(map(str, self.parts))}>" if self.parts else self.type


class _TooLarge(Refused):
    pass


def shape_of(texts: Sequence[str], max_types: int = MAX_TYPES) -> Shape:
    """The last text is the schema; those before it define types that it names. Raises `Refused`."""
    named: dict[str, Any] = {}
    try:
        for text in texts:
            schema = fastavro.parse_schema(msgspec.json.decode(text), named)
        for recursions in _RECURSIONS[:-1]:
            with suppress(_TooLarge):
                return _Unroller(named, recursions, max_types).shape(schema, ())
        return _Unroller(named, _RECURSIONS[-1], max_types).shape(schema, ())
    except (
        SchemaParseException,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise Refused(f"it is not a valid Avro schema ({type(error).__name__}: {error!s:.200})") from None


class _Unroller:
    def __init__(self, named: dict[str, Any], recursions: int, max_types: int) -> None:
        self._max_types = max_types
        self._named, self._recursions, self._types = named, recursions, 0

    def shape(self, schema: Any, parents: tuple[str, ...]) -> Shape:
        if isinstance(schema, str):
            if parents.count(schema) >= self._recursions:
                return Shape("cut")
            schema = {"type": schema} if schema in _PRIMITIVES else self._named[schema]
        elif isinstance(schema, list):
            if len(schema) > MAX_BRANCHES:
                raise Refused(f"a union has over {MAX_BRANCHES} branches")
            schema = {"type": "union", "branches": schema}
        kind = "record" if schema["type"] == "error" else schema["type"]
        name = schema["name"] if kind in ("record", "enum", "fixed") else ""
        self._count(1, len(parents))
        shape = Shape(kind, name=name.rpartition(".")[2], logical_type=str(schema.get("logicalType", "")))
        if shape.logical_type == "decimal" and isinstance(scale := schema.get("scale"), int):
            shape = replace(shape, scale=scale)

        def parts(*schemas: Any) -> list[Shape]:
            return [self.shape(each, (*parents, name)) for each in schemas]

        match kind:
            case "record":
                fields = parts(*(each["type"] for each in schema["fields"]))
                return replace(
                    shape,
                    parts=fields,
                    labels=msgspec.convert([each["name"] for each in schema["fields"]], list[str]),
                    defaults={
                        each["name"]: each["default"] for each in schema["fields"] if "default" in each
                    },
                    least_bytes=sum(each.least_bytes for each in fields),
                )
            case "union":
                return replace(shape, parts=parts(*schema["branches"]))
            case "map":
                return replace(shape, parts=parts(schema["values"]))
            case "array":
                if not (items := parts(schema["items"]))[0].least_bytes:
                    raise Refused("an array's items take no bytes, so a few bytes could stand for billions")
                return replace(shape, parts=items)
            case "enum":
                return replace(shape, labels=msgspec.convert(schema["symbols"], list[str]))
            case "fixed":
                size = msgspec.convert(schema["size"], Annotated[int, msgspec.Meta(ge=0)])
                self._count(size // 4, len(parents))
                return replace(shape, least_bytes=size)
        if kind not in _PRIMITIVES:
            raise ValueError(f"{kind} is not a type")
        return replace(shape, least_bytes=int(kind != "null"))

    def _count(self, types: int, depth: int) -> None:
        self._types += types
        if self._types > self._max_types:
            raise _TooLarge(f"it has over {self._max_types:,} types, with named ones counted at each use")
        if depth > MAX_DEPTH:
            raise _TooLarge(f"it nests types over {MAX_DEPTH} deep")

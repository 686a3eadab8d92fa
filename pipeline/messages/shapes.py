"""An Avro schema as a finite tree, with named types written out and recursion unrolled."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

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
    parts: list["Shape"] = field(default_factory=list)
    """A record's fields, a union's branches, or the one type that an array or map holds."""
    definition: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """Without its namespace, which resolution ignores."""
        return str(self.definition.get("name", "")).rpartition(".")[2]

    @property
    def least_bytes(self) -> int:
        if self.type == "record":
            return sum(part.least_bytes for part in self.parts)
        return int({"null": 0, "fixed": self.definition.get("size")}.get(self.type, 1) or 0)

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


def shape_of(texts: Sequence[str]) -> Shape:
    """The last text is the schema; those before it define types that it names. Raises `Refused`."""
    named: dict[str, Any] = {}
    try:
        for text in texts:
            schema = fastavro.parse_schema(msgspec.json.decode(text), named)
        for recursions in _RECURSIONS[:-1]:
            with suppress(_TooLarge):
                return _Unroller(named, recursions).shape(schema, ())
        return _Unroller(named, _RECURSIONS[-1]).shape(schema, ())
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
    def __init__(self, named: dict[str, Any], recursions: int) -> None:
        self._named, self._recursions, self._types = named, recursions, 0

    def shape(self, schema: Any, parents: tuple[Any, ...]) -> Shape:
        if isinstance(schema, str):
            if parents.count(schema) >= self._recursions:
                return Shape("cut")
            schema = {"type": schema} if schema in _PRIMITIVES else self._named[schema]
        elif isinstance(schema, list):
            if len(schema) > MAX_BRANCHES:
                raise Refused(f"a union has over {MAX_BRANCHES} branches")
            schema = {"type": "union", "branches": schema}
        kind = "record" if schema["type"] == "error" else schema["type"]
        self._count(1, len(parents))
        inner = []
        match kind:
            case "record":
                inner = [each["type"] for each in schema["fields"]]
            case "union":
                inner = schema["branches"]
            case "array":
                inner = [schema["items"]]
            case "map":
                inner = [schema["values"]]
            case "fixed" if type(schema["size"]) is int and schema["size"] >= 0:
                self._count(schema["size"] // 4, len(parents))
            case _ if kind != "enum" and kind not in _PRIMITIVES:
                raise ValueError(f"a {kind} is wrongly defined")
        parents = (*parents, schema.get("name") if kind == "record" else None)
        shape = Shape(kind, [self.shape(each, parents) for each in inner], schema)
        if kind == "array" and not shape.parts[0].least_bytes:
            raise Refused("an array's items take no bytes, so a few bytes could stand for billions of them")
        return shape

    def _count(self, types: int, depth: int) -> None:
        self._types += types
        if self._types > MAX_TYPES:
            raise _TooLarge(f"it has over {MAX_TYPES:,} types, with named ones counted at each use")
        if depth > MAX_DEPTH:
            raise _TooLarge(f"it nests types over {MAX_DEPTH} deep")

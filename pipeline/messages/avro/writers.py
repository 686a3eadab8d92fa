"""A writer: one schema in one framing, and how its values become columns of `wire.ARROW_SCHEMA`."""

import io
import json
import re
import secrets
import struct
from collections.abc import Sequence
from itertools import count
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, as_numpy
from pipeline.errors import Refused
from pipeline.messages.avro import decoder_schema, wire
from pipeline.messages.avro.arrays import ArrayReader
from pipeline.messages.avro.resolution import Faults, Target, projection
from pipeline.messages.avro.shapes import Shape, shape_of
from pipeline.resources import SCHEMAS

REGISTRY_MARKER = b"\x00"
REGISTRY_HEADER_BYTES = 5

# The decoder reads bare bodies, end to end. So the header is read as two more fields, and a number that no
# sender can guess is put after each value: it is found only if the body ends exactly there.
_HEADER_TYPES = {0: (), len(wire.HEADER): ("long", "double"), REGISTRY_HEADER_BYTES: ("long", "float")}
_END = float(secrets.randbits(52))
_END_BYTES = struct.pack("<d", _END)
READER = Target(shape_of([json.dumps(wire.SCHEMA)]), pa.struct(wire.ARROW_SCHEMA))


class Decoder:
    """Reads values of any schema into the columns of its decoder schema."""

    def __init__(self, shape: Shape, header_bytes: int = 0) -> None:
        self._header_bytes = header_bytes
        self._cells_per_value = decoder_schema.cells_per_value(shape)
        self._cells_per_byte = decoder_schema.cells_per_byte(shape)
        self._recursive = any(each.type == "cut" for each in shape.walk())
        self._has_tails = decoder_schema.has_tails(shape)

        framed = Shape("record", [*map(Shape, _HEADER_TYPES[header_bytes]), shape, Shape("double")])
        # The decoder does not check text, so a string can stand for any bytes.
        schema = json.dumps(decoder_schema.schema_for(framed, sized_tails=True)).replace(
            '"bytes"', '"string"'
        )
        self._framed = ArrayReader(json.loads(schema))
        self._as_sent = _bit_exact(decoder_schema.schema_for(shape))
        self._with_sized_tails = _bit_exact(decoder_schema.schema_for(shape, sized_tails=True))
        if self.bodies(pa.array([], pa.binary())) is None:
            raise Refused("the decoder cannot read its types")

    def cells(self, sizes: Ints) -> Ints:
        """The most cells of Arrow that values of these sizes can fill."""
        return (sizes * self._cells_per_byte).astype(np.int64) + self._cells_per_value

    def fault(self, value: bytes) -> str | None:
        """What makes one value malformed. It may miss what `bodies` finds, and never finds more."""
        try:
            self._body(value)
        except Refused as refusal:
            return str(refusal)
        return None

    def bodies(self, values: pa.Array) -> pa.Array | None:
        """None if any value is malformed."""
        try:
            if self._has_tails:
                values = pa.array(map(self._sized, values.to_pylist()), pa.binary())
            (joined,) = pc.binary_join(pa.ListArray.from_arrays([0, len(values)], values), _END_BYTES)
            *_, bodies, ends = self._framed.read(len(values), [joined.as_buffer(), _END_BYTES]).flatten()
        except (Refused, ValueError):
            return None
        return bodies if (as_numpy(ends) == _END).all() else None

    def _body(self, value: bytes) -> Any:
        body = io.BytesIO(value[self._header_bytes :])
        try:
            read = fastavro.schemaless_reader(
                body, self._as_sent, None, return_record_name=True, handle_unicode_errors="surrogateescape"
            )
        except (EOFError, IndexError, OverflowError, ValueError):
            too_deep = ", or nests a recursive type too deep" if self._recursive else ""
            raise Refused(f"the Avro body is cut short or malformed{too_deep}") from None
        if body.read(1):
            raise Refused("bytes follow the Avro body")
        return read

    def _sized(self, value: bytes) -> bytes:
        rewritten = io.BytesIO()
        rewritten.write(value[: self._header_bytes])
        fastavro.schemaless_writer(rewritten, self._with_sized_tails, self._body(value))
        return rewritten.getvalue()


class Writer(Decoder):
    """`texts` are as for `shape_of`. Raises `Refused` for a schema that is invalid or incompatible."""

    def __init__(self, texts: Sequence[str], header_bytes: int = REGISTRY_HEADER_BYTES) -> None:
        self.texts = tuple(texts)
        shape = shape_of(texts)
        self._project = projection(shape, READER)
        super().__init__(shape, header_bytes)

    def columns(self, values: pa.Array) -> tuple[pa.RecordBatch, Faults] | None:
        """None if any value is malformed."""
        if (bodies := self.bodies(values)) is None:
            return None
        messages, faults = self._project(bodies)
        return pa.RecordBatch.from_arrays(messages.flatten(), schema=wire.ARROW_SCHEMA), faults


def _bit_exact(schema: Any) -> Any:
    """For fastavro. A float may stand for any four bytes, and Python would alter those of some NaNs."""
    words = (json.dumps({"type": "fixed", "name": f"Word{n}", "size": 4}) for n in count())
    return fastavro.parse_schema(json.loads(re.sub('"float"', lambda _: next(words), json.dumps(schema))))


def _released() -> dict[bytes, Writer]:
    writers = {}
    for path in (SCHEMAS / "avro").glob("*.avsc"):
        text = path.read_text(encoding="utf-8")
        writers[wire.header_of(json.loads(text))] = Writer([text], len(wire.HEADER))
    return writers


RELEASED = _released()
"""The writer of each released version, by its single-object header."""

"""Any Avro type as the Arrow type that a table would have for it, from the batch decoder's columns."""

import uuid
from base64 import b64encode
from decimal import Decimal

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, as_numpy, encoded
from pipeline.messages.avro.decoder_schema import field_name
from pipeline.messages.avro.shapes import Shape

_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_TIMES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in _UNITS.items()},
}


def column_of(shape: Shape, decoded: pa.Array) -> pa.Array:
    """Raises `ValueError` or `IndexError` for a value that its type does not allow."""
    match shape.type:
        case "record":
            fields = [_field(part, decoded, place) for place, part in enumerate(shape.parts)]
            return pa.StructArray.from_arrays(fields, list(shape.labels))
        case "union":
            return _union(shape, decoded)
        case "array":
            return pa.ListArray.from_arrays(decoded.offsets, column_of(shape.parts[0], decoded.values))
        case "map" if shape.parts[0].least_bytes:
            values = column_of(shape.parts[0], decoded.items)
            return pa.MapArray.from_arrays(decoded.offsets, _text(decoded.keys), values)
        case "map":
            values = _constant(shape.parts[0], len(decoded.values))
            return pa.MapArray.from_arrays(decoded.offsets, _text(decoded.values), values)
        case "enum":
            return pa.array(shape.labels, pa.string()).take(decoded)
        case "string":
            return _text(decoded)
        case "bytes":
            return _of_bytes(shape, decoded.view(pa.binary()))
        case "fixed":
            parts = [_bytes_of(part) for part in decoded.flatten()]
            whole = pa.py_buffer(np.hstack(parts).tobytes())
            return _of_bytes(
                shape, pa.Array.from_buffers(pa.binary(shape.least_bytes), len(decoded), [None, whole])
            )
    if time := _TIMES.get((shape.type, shape.logical_type)):
        return decoded.cast(pa.int32() if shape.type == "int" else pa.int64()).view(time)
    return decoded


def _field(shape: Shape, record: pa.StructArray, place: int) -> pa.Array:
    if shape.least_bytes and shape.type != "cut":
        return column_of(shape, record.field(field_name(place)))
    return _constant(shape, len(record))


def _constant(shape: Shape, count: int) -> pa.Array:
    """A type that takes no bytes has one value, and no place in the decoder's schema."""
    if shape.type != "record":
        return pa.nulls(count)
    fields = [_constant(part, count) for part in shape.parts]
    return pa.StructArray.from_arrays(fields, list(shape.labels)) if fields else pa.repeat({}, count)


def _union(shape: Shape, decoded: pa.UnionArray) -> pa.Array:
    """A plain column, with any nulls, unless the values are of several types."""
    chosen = as_numpy(decoded.type_codes)
    place, branches = np.zeros(len(chosen), np.int32), {}
    for at, branch in enumerate(shape.parts):
        if len(rows := np.flatnonzero(chosen == at)):
            place[rows] = np.arange(len(rows))
            branches[at] = _field(branch, decoded.field(at).take(rows), 0)
    filled = [at for at, values in branches.items() if values.type != pa.null()]
    if not filled:
        return pa.nulls(len(chosen))
    if len(filled) == 1:
        return branches[filled[0]].take(pa.array(place, mask=chosen != filled[0]))
    codes = np.searchsorted(list(branches), chosen).astype(np.int8)
    return pa.UnionArray.from_dense(pa.array(codes), pa.array(place), list(branches.values()))


def _text(decoded: pa.Array) -> pa.Array:
    decoded.validate(full=True)  # The decoder lets invalid UTF-8 through.
    return decoded


def _bytes_of(part: pa.Array) -> Ints:
    """A row of bytes for each value of one part of a `fixed`: a word, or the tail."""
    if part.type == pa.float32():
        return as_numpy(part).view(np.uint8).reshape(len(part), 4)
    tails = part.view(pa.binary()).to_pylist()
    return np.frombuffer(b"".join(tails), np.uint8).reshape(len(part), len(tails[0]) if tails else 0)


def _of_bytes(shape: Shape, values: pa.Array) -> pa.Array:
    """Decimals and UUIDs as what they stand for, and other bytes in Base64."""
    code, distinct = encoded(values)
    if shape.logical_type == "decimal":
        numbers = [
            Decimal(f"{int.from_bytes(each, signed=True)}E{-shape.scale}") for each in distinct.to_pylist()
        ]
        return pa.array(numbers, pa.decimal256(76, shape.scale)).take(code)
    is_uuid = shape.logical_type == "uuid" and shape.least_bytes == 16
    texts = [
        str(uuid.UUID(bytes=each)) if is_uuid else b64encode(each).decode() for each in distinct.to_pylist()
    ]
    return pa.array(texts, pa.string()).take(code)

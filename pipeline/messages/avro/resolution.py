"""Avro's schema resolution, a column at a time: from a writer's columns to the reader's Arrow type."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.columns import Ints, as_numpy, encoded, grouped, offsets_of, owners, stable_order
from pipeline.errors import Refused
from pipeline.messages.avro.decoder_schema import field_name
from pipeline.messages.avro.shapes import Shape
from pipeline.messages.limits import MAX_EXACT_INTEGER

Faults = list[tuple[Ints, str]]
"""The rows that cannot be resolved, with the cause. What stands in those rows must not be read."""
Projection = Callable[[pa.Array], tuple[pa.Array, Faults]]

_PROMOTIONS = {"long": {"int"}, "double": {"int", "long", "float"}, "string": {"bytes"}}
_LAST_ASCII = 0x7F
_PER_MILLISECOND = {"": 1, "timestamp-millis": 1, "timestamp-micros": 10**3, "timestamp-nanos": 10**6}


class Target(NamedTuple):
    """A place in the reader's schema."""

    shape: Shape
    type: pa.DataType
    path: str = ""
    if_null: pa.Array | None = None
    """The one value that a writer's null stands for. Without it, a null is a fault."""

    def __str__(self) -> str:
        return f"field `{self.path}`" if self.path else "the message"


def projection(written: Shape, target: Target) -> Projection:
    """Raises `Refused`, naming the field, if no value of the writer's could be read."""
    wanted = target.shape
    if written.type == "union":
        return _union(written, target)
    promotable = written.type == wanted.type or written.type in _PROMOTIONS.get(wanted.type, ())
    if not promotable or (wanted.name and written.name != wanted.name):
        raise _mismatch(written, target)
    if pa.types.is_timestamp(target.type):
        return _timestamp(written, target)
    if wanted.type == "string":
        return _texts
    if nested := {"record": _record, "array": _array, "map": _map, "enum": _enum}.get(wanted.type):
        return nested(written, target)
    return lambda column: (column.cast(target.type, safe=False), [])


def _mismatch(written: Shape, target: Target) -> Refused:
    return Refused(f"{target} is {written!s:.200}, which cannot be read as {target.shape}")


def _record(written: Shape, target: Target) -> Projection:
    places = {name: place for place, name in enumerate(written.labels)}
    defaults = target.shape.defaults
    steps: list[tuple[int | None, Projection]] = []
    for shape, arrow in zip(target.shape.parts, target.type, strict=True):
        default = pa.array([defaults[arrow.name]], arrow.type) if arrow.name in defaults else None
        inner = Target(shape, arrow.type, f"{target.path}.{arrow.name}".lstrip("."), default)
        if (place := places.get(arrow.name)) is not None:
            steps.append((place, projection(written.parts[place], inner)))
        elif default is not None:
            steps.append((None, partial(_repeated, default)))
        else:
            raise Refused(f"{inner} is missing, and has no default")
    integers = _integers(written, target)

    def project(column: pa.Array) -> tuple[pa.Array, Faults]:
        fields = [step(column if at is None else column.field(field_name(at))) for at, step in steps]
        columns = dict(zip(target.shape.labels, (values for values, _ in fields), strict=True))
        if integers:
            columns |= _kept_exact(integers(column)[0], columns["numbers"], columns["json"])
        values = pa.StructArray.from_arrays(_without_nulls(list(columns.values())), fields=list(target.type))
        return values, [fault for _, faults in fields for fault in faults]

    return project


def _integers(written: Shape, target: Target) -> Projection | None:
    """Reads a record's `numbers` once more, as integers or else null, if the writer may send any."""
    if "numbers" not in target.shape.labels or "numbers" not in written.labels:
        return None
    place, kind = written.labels.index("numbers"), pa.map_(pa.string(), pa.int64())
    try:
        read = projection(
            written.parts[place], Target(Shape("map", [Shape("long")]), kind, "", pa.array([[]], kind))
        )
    except Refused:
        return None
    return lambda column: read(column.field(field_name(place)))


def _kept_exact(integers: pa.Array, numbers: pa.Array, json: pa.Array) -> dict[str, pa.Array]:
    """Avro would round an integer that a double cannot hold. It moves from `numbers` to `json` instead."""
    whole = as_numpy(integers.items.fill_null(0))
    large = (whole > MAX_EXACT_INTEGER) | (whole < -MAX_EXACT_INTEGER)
    if not large.any():
        return {}
    row = _rows_of_entries(numbers)
    staying = row[~large], numbers.keys.filter(~large), numbers.items.filter(~large)
    moving = row[large], numbers.keys.filter(large), pa.array(whole[large]).cast(pa.string())
    return {
        "numbers": _map_like(numbers, staying),
        "json": _map_like(json, (_rows_of_entries(json), json.keys, json.items), moving),
    }


def _rows_of_entries(maps: pa.Array) -> Ints:
    return owners(np.diff(as_numpy(maps.offsets)))


def _map_like(maps: pa.Array, *parts: tuple[Ints, pa.Array, pa.Array]) -> pa.Array:
    """As many maps of the same type, with these entries. Each part has their rows, keys and items."""
    rows, keys, items = zip(*parts, strict=True)
    order = stable_order(row := np.concatenate(rows))
    offsets = offsets_of(np.bincount(row, minlength=len(maps))).astype(np.int32)
    return pa.MapArray.from_arrays(
        offsets, pa.concat_arrays(keys).take(order), pa.concat_arrays(items).take(order), maps.type
    )


def _without_nulls(fields: list[pa.Array]) -> list[pa.Array]:
    """A key with only nulls in a record's maps becomes a NaN in its numbers, which validation counts."""
    maps = {at: each for at, each in enumerate(fields) if pa.types.is_map(each.type)}
    if not any(each.items.null_count for each in maps.values()):
        return fields
    rows = {at: _rows_of_entries(each) for at, each in maps.items()}
    row = np.concatenate(list(rows.values()))
    key, names = encoded(pa.concat_arrays([each.keys for each in maps.values()]))
    present = np.concatenate([as_numpy(each.items.is_valid()) for each in maps.values()])
    pair, first = grouped(row * len(names) + key)
    absent = first[np.bincount(pair[present], minlength=len(first)) == 0]

    def rebuilt(at: int) -> pa.Array:
        kept = maps[at].items.is_valid()
        parts = [(rows[at][as_numpy(kept)], maps[at].keys.filter(kept), maps[at].items.filter(kept))]
        if pa.types.is_floating(maps[at].type.item_type):
            parts.append((row[absent], names.take(key[absent]), pa.array(np.full(len(absent), np.nan))))
        return _map_like(maps[at], *parts)

    return [rebuilt(at) if at in maps else each for at, each in enumerate(fields)]


def _array(written: Shape, target: Target) -> Projection:
    items = projection(written.parts[0], Target(target.shape.parts[0], target.type.value_type, target.path))

    def project(column: pa.Array) -> tuple[pa.Array, Faults]:
        values, faults = items(column.values)
        return pa.ListArray.from_arrays(column.offsets, values, target.type), _of_owners(faults, column)

    return project


def _map(written: Shape, target: Target) -> Projection:
    kind = target.type.item_type
    no_value = pa.nulls(1, kind)  # The record that holds the map takes these out.
    items = projection(written.parts[0], Target(target.shape.parts[0], kind, f"{target.path}.*", no_value))

    def project(column: pa.Array) -> tuple[pa.Array, Faults]:
        (keys, key_faults), (values, faults) = _texts(column.keys), items(column.items)
        return pa.MapArray.from_arrays(column.offsets, keys, values, target.type), _of_owners(
            key_faults + faults, column
        )

    return project


def _union(written: Shape, target: Target) -> Projection:
    branches: dict[int, Projection] = {}
    for place, branch in enumerate(written.parts):
        with suppress(Refused):
            branches[place] = projection(branch, target)
    if not branches:
        for branch in written.parts:
            if branch.type == target.shape.type:
                projection(branch, target)  # Names the fault within it.
        raise _mismatch(written, target)
    for place, branch in enumerate(written.parts):
        if branch.type == "null" and target.if_null is not None:
            branches[place] = partial(_repeated, target.if_null)
        branches.setdefault(place, partial(_unreadable, target.type, str(_mismatch(branch, target))))

    def project(column: pa.Array) -> tuple[pa.Array, Faults]:
        chosen = as_numpy(column.type_codes)
        parts = [pa.nulls(0, target.type)]
        faults: Faults = []
        for place in np.flatnonzero(np.bincount(chosen)).tolist():
            rows = np.flatnonzero(chosen == place)
            values, found = branches[place](column.field(place).field(0).take(rows))
            parts.append(values)
            faults += [(rows[at], detail) for at, detail in found]
        return pa.concat_arrays(parts).take(stable_order(stable_order(chosen))), faults

    return project


def _enum(written: Shape, target: Target) -> Projection:
    known = target.shape.labels
    symbols = pa.array([each if each in known else None for each in written.labels], pa.string())
    detail = f"{target} is none of {', '.join(known)}"

    def project(column: pa.Array) -> tuple[pa.Array, Faults]:
        index = as_numpy(column)
        values = symbols.take(pa.array(index, mask=(index < 0) | (index >= len(symbols))))
        return values, [(np.flatnonzero(as_numpy(values.is_null())), detail)] if values.null_count else []

    return project


def _timestamp(written: Shape, target: Target) -> Projection:
    """Avro would read microseconds as milliseconds."""
    unit = written.logical_type
    if unit not in _PER_MILLISECOND:
        raise Refused(f"{target} is a {unit:.60}, which is not an instant in UTC")
    return lambda column: (pa.array(as_numpy(column) // _PER_MILLISECOND[unit]).view(target.type), [])


def _texts(column: pa.Array) -> tuple[pa.Array, Faults]:
    """The decoder lets invalid UTF-8 through."""
    with suppress(pa.ArrowInvalid):
        # Arrow checks each string apart, which costs ten times this look at all their bytes.
        if np.frombuffer(column.buffers()[2], np.uint8).max(initial=0) > _LAST_ASCII:
            column.validate(full=True)
        return column, []
    codes, distinct = encoded(column.view(pa.binary()))
    broken = np.array([text.decode(errors="ignore").encode() != text for text in distinct.to_pylist()])
    return column, [(np.flatnonzero(broken[codes]), "a text is not valid UTF-8")]


def _repeated(value: pa.Array, column: pa.Array) -> tuple[pa.Array, Faults]:
    return value.take(np.zeros(len(column), np.int8)), []


def _unreadable(kind: pa.DataType, detail: str, column: pa.Array) -> tuple[pa.Array, Faults]:
    return pa.nulls(len(column), kind), [(np.arange(len(column)), detail)]


def _of_owners(faults: Faults, lists: pa.Array) -> Faults:
    return [(np.searchsorted(as_numpy(lists.offsets), rows, "right") - 1, detail) for rows, detail in faults]

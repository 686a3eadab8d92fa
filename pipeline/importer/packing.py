"""Put records into as few messages as the limits allow."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import (
    Ints,
    as_numpy,
    blanks,
    encoded,
    offsets_of,
    rank_in_run,
    run_starts,
    spans,
    stable_order,
)
from pipeline.importer.typed import MAP_TYPES, Values
from pipeline.messages.avro import wire
from pipeline.messages.limits import MAX_RECORDS

TARGET_BYTES = 128 << 10
"""A message stays under twice this, unless it holds one large record."""
_RECORDS = wire.ARROW_SCHEMA.field("records").type
_METADATA = wire.ARROW_SCHEMA.field("metadata").type
_RECORD_OVERHEAD_BYTES = 20


def records_of(ts_ms: Ints, values: Values, keys: pa.Array) -> tuple[pa.StructArray, Ints]:
    """A record for each row, and the most bytes that it takes in Avro."""
    size = np.full(len(ts_ms), _RECORD_OVERHEAD_BYTES)
    key_bytes = _text_bytes(keys)
    maps = []
    for name, kind in MAP_TYPES.items():
        parts = values.maps[name]
        row = np.concatenate([np.empty(0, np.int64), *(part.record for part in parts)])
        key = np.concatenate([np.empty(0, np.int64), *(part.key for part in parts)])
        value = pa.concat_arrays([pa.array([], kind), *(part.value for part in parts)])
        value_bytes = _text_bytes(value) if kind == pa.string() else max(kind.bit_width // 8, 1)
        size += np.bincount(row, key_bytes[key] + value_bytes, len(size)).astype(np.int64)
        order = stable_order(row)
        offsets = offsets_of(np.bincount(row, minlength=len(size))).astype(np.int32)
        map_type = _RECORDS.value_type.field(name).type
        maps.append(pa.MapArray.from_arrays(offsets, keys.take(key[order]), value.take(order), map_type))
    ts = pa.array(ts_ms, pa.timestamp("ms"))
    return pa.StructArray.from_arrays([ts, *maps], fields=list(_RECORDS.value_type)), size


def message_starts(group: Ints, size: Ints) -> Ints:
    """The first record of each message. Records of different groups never share one."""
    new_group = run_starts(group)
    rank = rank_in_run(new_group)
    before = offsets_of(size)[:-1]
    filled = (before - before[np.arange(len(size)) - rank]) // TARGET_BYTES
    return np.flatnonzero(run_starts(group, filled, rank // MAX_RECORDS) | (size > TARGET_BYTES))


def by_device(devices: pa.Array) -> tuple[Ints, Ints]:
    """An order that brings each device's rows together and keeps their own order, and a code for each."""
    codes, _ = encoded(devices)
    order = stable_order(codes)
    return order, codes[order]


def messages_of(
    org: str,
    devices: pa.Array,
    records: pa.StructArray,
    starts: Ints,
    envelopes: pa.StructArray | None = None,
) -> pa.RecordBatch:
    """A message for each start. `devices` and `envelopes` have a row for each message."""
    offsets = np.append(starts, len(records)).astype(np.int32)
    columns = [
        pa.repeat(org, len(starts)),
        devices,
        pa.repeat("telemetry", len(starts)) if envelopes is None else envelopes.field("kind"),
        pa.ListArray.from_arrays(offsets, records, _RECORDS),
        blanks(_METADATA, len(starts)) if envelopes is None else envelopes.field("metadata"),
    ]
    return pa.record_batch(columns, schema=wire.ARROW_SCHEMA)


def with_metadata(messages: pa.RecordBatch, metadata: Mapping[str, str]) -> pa.RecordBatch:
    """The messages with these entries added to their own, which they replace where the names are equal."""
    own = messages["metadata"]
    edges = as_numpy(own.offsets)
    entry = spans(edges[:-1], np.diff(edges))
    kept = ~as_numpy(pc.is_in(own.keys.take(entry), pa.array(metadata, pa.string())))
    rows = np.arange(len(messages))
    row = np.concatenate([np.repeat(rows, np.diff(edges))[kept], np.repeat(rows, len(metadata))])
    source = np.concatenate([entry[kept], len(own.keys) + np.tile(np.arange(len(metadata)), len(rows))])
    source = source[stable_order(row)]
    merged = pa.MapArray.from_arrays(
        offsets_of(np.bincount(row, minlength=len(rows))).astype(np.int32),
        pa.concat_arrays([own.keys, pa.array(metadata, pa.string())]).take(source),
        pa.concat_arrays([own.items, pa.array(metadata.values(), pa.string())]).take(source),
        _METADATA,
    )
    return pa.record_batch([*messages.columns[:-1], merged], schema=wire.ARROW_SCHEMA)


def _text_bytes(texts: pa.Array) -> Ints:
    length = as_numpy(pc.binary_length(texts)).astype(np.int64)
    size: Ints = length + 1 + (length >= 1 << 6) + (length >= 1 << 13)
    return size

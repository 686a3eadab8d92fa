"""Kafka values to columns. A bad value costs its neighbours time, and nothing else."""

import io
import json
import secrets
import struct
from collections.abc import Iterator
from itertools import repeat

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro
from fastavro.schema import to_parsing_canonical_form

from pipeline.messages import wire
from pipeline.messages.limits import MAX_MESSAGE_BYTES, Reason
from pipeline.messages.refusals import WHOLE_MESSAGE, Refusal

# The decoder takes bare bodies and ignores trailing bytes. So the header is read as two more fields, and a
# number that no sender can guess is put after each value: it is found only if the body ends exactly there.
_END = float(secrets.randbits(52))
_END_BYTES = struct.pack("<d", _END)
_FRAMED = wire.SCHEMA | {
    "fields": [
        {"name": "marker", "type": "int"},
        {"name": "fingerprint", "type": "double"},
        *wire.SCHEMA["fields"],
        {"name": "end", "type": "double"},
    ]
}
_FRAMED_JSON = json.dumps(_FRAMED)
_WITHOUT_LOGICAL_TYPES = fastavro.parse_schema(json.loads(to_parsing_canonical_form(wire.SCHEMA)))
_PLACEHOLDER = wire.encode({"org": "", "device": "", "kind": "telemetry", "records": []})
# A call to the batch decoder costs as much as reading several values singly, so bisection stops here.
_READ_SINGLY = 256
_PARTS = 16


def decode(values: list[bytes]) -> tuple[pa.RecordBatch, list[Refusal]]:
    """One row of `wire.ARROW_SCHEMA` a value. The row of a refused value is an empty message."""
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    headers = np.array(values, f"S{len(wire.HEADER)}")
    misfits = np.flatnonzero((sizes > MAX_MESSAGE_BYTES) | (headers != wire.HEADER)).tolist()
    refused = [Refusal(row, WHOLE_MESSAGE, *_misfit(values[row])) for row in misfits]
    messages = _columns(values := _without(values, refused))
    if messages is None:
        faults = _faults(values, list(range(len(values))))
        refused += [Refusal(row, WHOLE_MESSAGE, Reason.UNDECODABLE, detail) for row, detail in faults]
        messages = _columns(_without(values, refused))
    assert messages is not None
    return messages, refused


def _misfit(value: bytes) -> tuple[Reason, str]:
    if len(value) > MAX_MESSAGE_BYTES:
        return (
            Reason.TOO_LARGE,
            f"the message is {len(value):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}",
        )
    if not value:
        detail = "the value is empty or a tombstone"
    elif value.startswith(wire.MARKER):
        detail = f"no known schema has the fingerprint {value[2:10].hex()}"
    elif value.startswith(b"\x00"):
        detail = "it looks like Schema Registry framing, and TIDEMARK_SCHEMA_REGISTRY is not set"
    elif value.lstrip().startswith((b"{", b"[")):
        detail = "it looks like JSON: send Avro to Kafka, or JSON to the HTTP gateway"
    else:
        detail = "it does not start with C3 01, the marker of Avro's single-object encoding"
    return Reason.UNDECODABLE, detail


def _without(values: list[bytes], refused: list[Refusal]) -> list[bytes]:
    if refused:
        values = values.copy()
        for refusal in refused:
            values[refusal.message] = _PLACEHOLDER
    return values


def _columns(values: list[bytes]) -> pa.RecordBatch | None:
    """None if any value is bad."""
    try:
        framed = pyruhvro.deserialize_array(
            list(map(bytes.__add__, values, repeat(_END_BYTES))), _FRAMED_JSON
        )
        framed.validate(full=True)  # The decoder lets invalid UTF-8 through.
    except ValueError:
        return None
    exact = pc.all(pc.equal(framed["end"], _END), min_count=0).as_py()
    return framed.select(wire.ARROW_SCHEMA.names) if exact else None


def _faults(values: list[bytes], rows: list[int], *, read_singly: bool = False) -> Iterator[tuple[int, str]]:
    if _columns([values[row] for row in rows]) is not None:
        return
    if len(rows) <= _READ_SINGLY and not read_singly:
        faults = {row: detail for row in rows if (detail := _fault(values[row]))}
        yield from faults.items()
        yield from _faults(values, [row for row in rows if row not in faults], read_singly=True)
    elif len(rows) == 1:
        yield rows[0], "the Avro body is malformed"
    else:
        size = -(-len(rows) // _PARTS)
        for start in range(0, len(rows), size):
            yield from _faults(values, rows[start : start + size], read_singly=read_singly)


def _fault(value: bytes) -> str | None:
    body = io.BytesIO(value[len(wire.HEADER) :])
    try:
        fastavro.schemaless_reader(body, _WITHOUT_LOGICAL_TYPES)
    except UnicodeDecodeError:
        return "a text is not valid UTF-8"
    except (EOFError, IndexError, OverflowError, ValueError):
        return "the Avro body is cut short or malformed"
    return "bytes follow the Avro body" if body.read(1) else None

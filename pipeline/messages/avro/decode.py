"""Kafka values to columns. A bad value costs its neighbours time, and nothing else."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, as_numpy, encoded, run_starts, stable_order
from pipeline.errors import Refused
from pipeline.messages.avro import wire
from pipeline.messages.avro.writers import REGISTRY_HEADER_BYTES, REGISTRY_MARKER, RELEASED, Writer
from pipeline.messages.limits import MAX_MESSAGE_BYTES, Reason
from pipeline.messages.refusals import WHOLE_MESSAGE, Refusal

Registered = Callable[[int], Writer]
"""Finds a schema id's writer. It raises `Refused` if there is none, and `Unavailable` if it cannot tell."""

_EMPTY_MESSAGE = pa.RecordBatch.from_pylist(
    [{"org": "", "device": "", "kind": "telemetry", "records": [], "metadata": []}], wire.ARROW_SCHEMA
)
_MAX_CELLS = 1 << 25  # Of about 8 bytes each, in one call to the decoder.
# A call to the batch decoder costs as much as reading several values singly, so bisection stops here.
_READ_SINGLY = 256
_PARTS = 16


def heads_of(values: pa.Array) -> pa.DictionaryArray:
    """Each value's first bytes, which tell its framing."""
    return pc.binary_slice(values, 0, len(wire.HEADER)).dictionary_encode()


def decode(
    values: pa.Array,
    registered: Registered | None = None,
    heads: pa.DictionaryArray | None = None,
    sizes: Ints | None = None,
) -> tuple[pa.RecordBatch, list[Refusal]]:
    """One row of `wire.ARROW_SCHEMA` a value. The row of a refused value is an empty message.

    `sizes` are the values' lengths as they were sent, if any has been cut short since.
    """
    batch = _Batch(values)
    sizes = as_numpy(pc.binary_length(values)) if sizes is None else sizes
    for row in np.flatnonzero(sizes > MAX_MESSAGE_BYTES).tolist():
        detail = f"the message is {sizes[row]:,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}"
        batch.refuse([row], detail, Reason.TOO_LARGE)
    for rows in _by_header(heads_of(values) if heads is None else heads, sizes):
        try:
            writer = _writer(values[rows[0]].as_py(), registered)
        except Refused as refusal:
            batch.refuse(rows.tolist(), str(refusal))
        else:
            batch.read(writer, rows, writer.cells(sizes[rows]))
    return batch.in_order(), list(batch.refused.values())


def _by_header(heads: pa.DictionaryArray, sizes: Ints) -> Iterator[Ints]:
    """The rows of each header, but for those that are too large."""
    distinct = heads.dictionary
    framed = pc.starts_with(distinct, REGISTRY_MARKER)
    header, _ = encoded(pc.if_else(framed, pc.binary_slice(distinct, 0, REGISTRY_HEADER_BYTES), distinct))
    codes = header[as_numpy(heads.indices)]
    order = stable_order(codes)
    order = order[sizes[order] <= MAX_MESSAGE_BYTES]
    yield from np.split(order, np.flatnonzero(run_starts(codes[order])))[1:]


def _writer(value: bytes, registered: Registered | None) -> Writer:
    if writer := RELEASED.get(value[: len(wire.HEADER)]):
        return writer
    if not value:
        detail = "the value is empty or a tombstone"
    elif value.startswith(wire.MARKER):
        detail = f"no known schema has the fingerprint {value[2:10].hex()}"
    elif value.startswith(REGISTRY_MARKER) and len(value) >= REGISTRY_HEADER_BYTES:
        if registered:
            return registered(int.from_bytes(value[1:REGISTRY_HEADER_BYTES], signed=True))
        detail = "it looks like Schema Registry framing, and TIDEMARK_SCHEMA_REGISTRY is not set"
    elif value[: len(wire.HEADER)].lstrip().startswith((b"{", b"[")):
        detail = "it looks like JSON: send Avro to Kafka, or JSON to the HTTP gateway"
    else:
        detail = "it does not start with C3 01, the marker of Avro's single-object encoding"
    raise Refused(detail)


class _Batch:
    """Collects what each writer's values give."""

    def __init__(self, values: pa.Array) -> None:
        self.refused: dict[int, Refusal] = {}
        self._values = values
        self._parts: list[tuple[Ints, pa.RecordBatch]] = []

    def refuse(self, rows: list[int], detail: str, reason: Reason = Reason.UNDECODABLE) -> None:
        for row in rows:
            self.refused.setdefault(row, Refusal(row, WHOLE_MESSAGE, reason, detail))

    def read(self, writer: Writer, rows: Ints, cells: Ints) -> None:
        if cells.sum() <= _MAX_CELLS:
            self._bisect(writer, rows)
            return
        fits = cells <= _MAX_CELLS
        self.refuse(rows[~fits].tolist(), "the message is too large for so wide a schema", Reason.TOO_LARGE)
        calls = np.cumsum(cells[fits]) // _MAX_CELLS
        for some in np.split(rows[fits], np.flatnonzero(run_starts(calls)))[1:]:
            done = len(self._parts)
            self._bisect(writer, some)
            # A copy lets go of the writer's other columns.
            self._parts[done:] = [(at, part.take(np.arange(len(at)))) for at, part in self._parts[done:]]

    def in_order(self) -> pa.RecordBatch:
        if len(self._parts) == 1 and not self.refused:
            return self._parts[0][1]
        source, start = np.zeros(len(self._values), np.int64), 1
        for rows, _ in self._parts:
            source[rows] = np.arange(start, start := start + len(rows))
        source[list(self.refused)] = 0
        return pa.concat_batches([_EMPTY_MESSAGE, *(part for _, part in self._parts)]).take(source)

    def _bisect(self, writer: Writer, rows: Ints, *, read_singly: bool = False) -> None:
        whole = len(rows) == len(self._values)
        values = self._values if whole else self._values.take(rows)
        if decoded := writer.columns(values):
            self._parts.append((rows, decoded[0]))
            for faulty, detail in decoded[1]:
                self.refuse(rows[faulty].tolist(), detail)
        elif len(rows) <= _READ_SINGLY and not read_singly:
            faults = list(map(writer.fault, values.to_pylist()))
            for row, fault in zip(rows.tolist(), faults, strict=True):
                if fault:
                    self.refuse([row], fault)
            self._bisect(writer, rows[[not fault for fault in faults]], read_singly=True)
        elif len(rows) == 1:
            self.refuse(rows.tolist(), "the Avro body is malformed")
        else:
            for some in np.array_split(rows, min(len(rows), _PARTS)):
                self._bisect(writer, some, read_singly=read_singly)

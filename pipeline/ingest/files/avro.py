"""Avro container files: of any record with a time, or of `DeviceMessage`s."""

import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import fastavro
import msgspec
import numpy as np
import pyarrow as pa
from fastavro.read import SchemaResolutionError
from fastavro.schema import SchemaParseException

from pipeline.columns import as_numpy, owners
from pipeline.errors import Refused
from pipeline.ingest.files.chunks import CHUNK_BYTES, STEP_ROWS, Chunk, Entries, Source
from pipeline.ingest.files.json_files import chunks_of_items
from pipeline.messages import wire

_DAMAGE = (
    ValueError,
    EOFError,
    LookupError,
    TypeError,
    OverflowError,
    zlib.error,
    SchemaResolutionError,
    SchemaParseException,
)
_encode = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def read_avro(path: Path) -> Source:
    try:
        with path.open("rb") as file:
            schema = fastavro.reader(file).writer_schema
    except _DAMAGE as error:
        raise Refused(f"the Avro file cannot be read: {error}") from None
    if isinstance(schema, dict) and schema.get("name", "").split(".")[-1] == wire.SCHEMA["name"]:
        return Source("Avro, of whole messages", "message", _message_chunks(path))
    # JSON can hold whatever a union gives, which a column cannot.
    steps = (
        ([_encode(row).decode() for row in rows], share) for rows, share in _steps(path, None, STEP_ROWS)
    )
    return Source("Avro", "record", chunks_of_items(steps))


def _steps(path: Path, schema: Any, rows: int) -> Iterator[tuple[list[Any], float]]:
    size = path.stat().st_size
    try:
        with path.open("rb") as file:
            records = fastavro.reader(file, schema)
            while step := list(islice(records, rows)):
                yield step, file.tell() / size
    except _DAMAGE as error:
        raise Refused(f"the Avro file cannot be read: {error}") from None


def _message_chunks(path: Path) -> Iterator[Chunk]:
    parts: list[pa.RecordBatch] = []
    orgs: set[str] = set()
    first, size = 1, 0
    for step, progress in _steps(path, wire.PARSED_SCHEMA, STEP_ROWS // 16):  # A message can be 1 MiB.
        parts.append(pa.RecordBatch.from_pylist(step, wire.ARROW_SCHEMA))
        orgs.update(parts[-1]["org"].unique().to_pylist())
        if len(orgs) > 1:
            raise Refused(f"the file mixes organisations ({', '.join(sorted(orgs))}): import one at a time")
        if (size := size + parts[-1].nbytes) >= CHUNK_BYTES:
            yield _chunk(pa.concat_batches(parts), first, progress)
            parts, first, size = [], first + sum(map(len, parts)), 0
    if parts:
        yield _chunk(pa.concat_batches(parts), first, 1)


def _chunk(messages: pa.RecordBatch, first: int, progress: float) -> Chunk:
    message = owners(as_numpy(messages["records"].value_lengths()))
    records = messages["records"].flatten()
    ts = records.field("ts").cast(pa.timestamp("ms", "UTC"))
    return Chunk(
        np.add(message, first),
        progress,
        {"device": messages["device"].take(message), "ts": ts},
        values=[Entries.of_maps(records.field(name)) for name in ("numbers", "booleans", "texts")],
        json_values=[Entries.of_maps(records.field("json"))],
        envelopes=messages.select(["kind", "metadata"]).to_struct_array().take(message),
    )

"""Avro container files: of any record with a time, or of `DeviceMessage`s.

A block's records are an Avro array but for its two ends, so the workers' batch decoder reads whole blocks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fastavro
import numpy as np
import pyarrow as pa
from fastavro.schema import SchemaParseException

from pipeline.columns import as_numpy, owners
from pipeline.errors import Refused
from pipeline.importer.avro_columns import column_of
from pipeline.importer.chunks import CHUNK_BYTES, Chunk, Entries, RefusedRow, Source
from pipeline.importer.parquet import chunk_of_table
from pipeline.messages.avro import wire
from pipeline.messages.avro.arrays import array_of
from pipeline.messages.avro.resolution import projection
from pipeline.messages.avro.shapes import Shape, shape_of
from pipeline.messages.avro.writers import READER, Decoder
from pipeline.messages.limits import Reason

_MAX_TYPES = 50_000
_MAX_CELLS = 1 << 24
_MALFORMED = "a block is malformed"
_DAMAGE = (ValueError, EOFError, LookupError, TypeError, OverflowError, SchemaParseException)


def read_avro(path: Path) -> Source:
    with _explained(), path.open("rb") as file:
        shape = shape_of([fastavro.block_reader(file).metadata["avro.schema"]], _MAX_TYPES)
    if shape.name == wire.SCHEMA["name"]:
        return Source("Avro, of whole messages", "message", _message_chunks(path, shape))
    return Source("Avro", "record", _record_chunks(path, shape))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, Refused) as error:
        raise Refused(f"the Avro file cannot be read: {error}") from None


def _unpacked(file: IO[bytes]) -> Iterator[Any]:
    try:
        yield from fastavro.block_reader(file)
    except Exception as error:  # noqa: BLE001  Each codec has its own, and a damaged size is a MemoryError.
        raise Refused(str(error) or _MALFORMED) from None


def _blocks(path: Path, decoder: Decoder) -> Iterator[tuple[list[bytes], float]]:
    """A chunk's blocks, each as an array, and the share of the file that is read."""
    arrays, size = list[bytes](), 0
    with path.open("rb") as file:
        for block in _unpacked(file):
            if block.num_records:
                arrays.append(array_of(block.num_records, [block.bytes_.getbuffer()]))
                size += len(arrays[-1])
                # Avro is denser than text, and an absent branch of a wide schema grows most when decoded.
                if size >= CHUNK_BYTES // 2 or decoder.cells(np.array(size)) >= _MAX_CELLS:
                    yield arrays, file.tell() / path.stat().st_size
                    arrays, size = [], 0
    if arrays:
        yield arrays, 1


def _decoded(path: Path, shape: Shape) -> Iterator[tuple[pa.Array, Chunk]]:
    """Records in the form of the decoder's schema, with a chunk that has only their numbers."""
    if not shape.least_bytes:
        raise Refused("its records are empty")
    decoder, first = Decoder(Shape("array", [shape])), 1
    for arrays, progress in _blocks(path, decoder):
        if (blocks := decoder.bodies(pa.array(arrays))) is None:
            raise Refused(next(filter(None, map(decoder.fault, arrays)), _MALFORMED))
        yield blocks.values, Chunk(first + np.arange(len(blocks.values)), progress)
        first += len(blocks.values)


def _record_chunks(path: Path, shape: Shape) -> Iterator[Chunk]:
    with _explained():
        for decoded, chunk in _decoded(path, shape):
            records = column_of(shape, decoded)
            if not pa.types.is_struct(records.type):
                raise Refused(f"it holds {shape!s:.200}, and not records of one type")
            yield chunk_of_table(pa.record_batch(records.flatten(), records.type.names), chunk)


def _message_chunks(path: Path, shape: Shape) -> Iterator[Chunk]:
    orgs: set[str] = set()
    with _explained():
        project = projection(shape, READER)
        for decoded, chunk in _decoded(path, shape):
            messages, faults = project(decoded)
            details = {row: detail for rows, detail in reversed(faults) for row in rows.tolist()}
            chunk.refused = [
                RefusedRow(int(chunk.line[row]), Reason.UNDECODABLE, why) for row, why in details.items()
            ]
            if details:
                sound = np.delete(np.arange(len(messages)), list(details))
                messages, chunk.line = messages.take(sound), chunk.line[sound]
            orgs.update(messages.field("org").unique().to_pylist())
            if len(orgs) > 1:
                raise Refused(f"it mixes organisations ({', '.join(sorted(orgs))}): import one at a time")
            yield _of_messages(pa.RecordBatch.from_struct_array(messages), chunk)


def _of_messages(messages: pa.RecordBatch, numbered: Chunk) -> Chunk:
    message = owners(as_numpy(messages["records"].value_lengths()))
    records = messages["records"].flatten()
    ts = records.field("ts").cast(pa.timestamp("ms", "UTC"))
    return Chunk(
        numbered.line[message],
        numbered.progress,
        {"device": messages["device"].take(message), "ts": ts},
        values=[Entries.of_maps(records.field(name)) for name in ("numbers", "booleans", "texts")],
        json_values=[Entries.of_maps(records.field("json"))],
        envelopes=messages.select(["kind", "metadata"]).to_struct_array().take(message),
        refused=numbered.refused,
    )

"""Parquet: any table with a time column, or Tidemark's own export."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.columns import Ints, as_numpy
from pipeline.errors import Refused
from pipeline.importer.chunks import CHUNK_BYTES, Chunk, Entries, Source
from pipeline.importer.header import column_names
from pipeline.importer.names import VALUES
from pipeline.importer.typed import by_type
from pipeline.messages.points import Points

_PANDAS_INDEX = "__index_level_0__"
_LEAST_VALUE_BYTES = 16


def read_parquet(path: Path) -> Source:
    return Source("Parquet", "row", _chunks(path))


def _chunks(path: Path) -> Iterator[Chunk]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            read = 0
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(_batch_rows(file.metadata.row_group(group)), [group]):
                    line = read + 1 + np.arange(len(batch))
                    read += len(batch)
                    yield chunk_of_table(batch, Chunk(line, read / file.metadata.num_rows))
    except (pa.ArrowException, OSError) as error:
        raise Refused(f"the Parquet file cannot be read: {str(error).splitlines()[0]}") from None


def _batch_rows(group: pq.RowGroupMetaData) -> int:
    values = sum(group.column(at).num_values for at in range(group.num_columns))
    size = max(group.total_byte_size, values * _LEAST_VALUE_BYTES, 1)
    return max(1, int(group.num_rows * CHUNK_BYTES // size))


def chunk_of_table(batch: pa.RecordBatch, chunk: Chunk) -> Chunk:
    """Give the chunk the table's columns and values."""
    for name, column in zip(column_names(batch.schema.names), batch.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_map(column.type) and name == "numbers":
            chunk.values.append(Entries.of_maps(column))
        elif pa.types.is_map(column.type) and name == "others":
            entries = Entries.of_maps(column)
            chunk.json_values.append(entries._replace(value=entries.value.cast(pa.string())))
        elif name in VALUES and pa.types.is_nested(column.type):
            rows = np.arange(len(batch))
            for part in by_type(Points(rows, rows, column)):
                chunk.values += _spread(name, part.record, part.value)
        elif name != _PANDAS_INDEX or not pa.types.is_integer(column.type):
            chunk.columns[name] = column
    return chunk


def _spread(name: str, rows: Ints, column: pa.Array) -> list[Entries]:
    """The members of maps and structs as keys. Any other value has the column's name."""
    if pa.types.is_map(column.type):
        entries = Entries.of_maps(column)
        return [entries._replace(row=rows[entries.row])]
    named = {name: column}
    if pa.types.is_struct(column.type):  # `flatten` aborts on a union in a struct with nulls.
        rows, column = rows[as_numpy(column.is_valid())], column.drop_null()
        named = {field.name: column.field(at) for at, field in enumerate(column.type)}
    code = np.zeros(len(rows), np.int32)
    return [
        Entries(rows, pa.DictionaryArray.from_arrays(code, [key]), values) for key, values in named.items()
    ]

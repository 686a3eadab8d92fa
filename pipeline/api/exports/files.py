"""A selection of history as the bytes of a file."""

import io
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from enum import StrEnum
from itertools import chain, islice

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.api.exports import json_lines, spreadsheet
from pipeline.errors import Refused
from pipeline.store.clickhouse import Store
from pipeline.store.export import Selection, batches, raw_keys


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


def exported(store: Store, selection: Selection, kind: Format) -> Generator[bytes, None, None]:
    """Yields at least once, and not before ClickHouse has begun to answer. Close it to end the query."""
    raw = selection.level == "raw"
    keys = _columns(store, selection) if raw and kind is Format.CSV else []
    with closing(batches(store, selection)) as stream:
        rows = chain(list(islice(stream, 1)), stream)
        if kind is Format.PARQUET:
            yield from _parquet(rows, selection.schema)
        elif kind is Format.JSONL:
            yield b""
            yield from map(json_lines.raw_lines if raw else json_lines.rollup_lines, rows)
        elif raw:
            yield spreadsheet.header(["device", "ts", *keys])
            for batch in rows:
                yield from spreadsheet.raw_lines(batch, pa.array(keys, pa.string()))
        else:
            yield spreadsheet.header(selection.schema.names)
            yield from map(spreadsheet.rollup_lines, rows)


def _columns(store: Store, selection: Selection) -> list[str]:
    keys = list(dict.fromkeys(selection.keys)) or raw_keys(store, selection)
    if len(keys) > spreadsheet.MAX_KEYS:
        raise Refused(
            f"these rows have {len(keys):,} keys, and CSV has columns for {spreadsheet.MAX_KEYS:,}: "
            "name some keys, or export JSON Lines or Parquet"
        )
    return keys


def _parquet(rows: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[bytes]:
    """The footer, without which no reader takes the file, goes out only after the last row."""
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, schema, compression="zstd") as writer:
        for batch in rows:
            writer.write_batch(batch)
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()

"""InfluxDB's line protocol, which both peers take."""

import io
from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from benchmarks.databases.traffic import NUMBERS, as_table

MEASUREMENT = "pumps"


def lines(messages: pa.RecordBatch, tags: Sequence[str]) -> bytes:
    """With times in milliseconds. Nothing is escaped, since the fleet's names need none."""
    tag_set, field_set = (",".join(f"{name}={{}}" for name in names) for names in (tags, NUMBERS))
    line = pl.format(f"{MEASUREMENT},{tag_set} {field_set} {{}}", *tags, *NUMBERS, "ts")
    as_table(messages).select(line).write_csv(body := io.BytesIO(), include_header=False, quote_style="never")
    return body.getvalue()

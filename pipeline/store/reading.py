"""The limits on every query that answers a request, and the filters that most of them have."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

from pipeline.errors import Refused
from pipeline.store.clickhouse import Parameters, QueryFailed, Store
from pipeline.store.levels import WIDTHS_MS

LIMITS: dict[str, Any] = {
    "max_execution_time": 20,
    "max_result_rows": 2_000_000,
    "max_threads": 1,  # Each reads little, and a second thread would cost more than it saves.
    "output_format_arrow_compression_method": "none",
}
OF_DEVICE = "org = {org:String} AND device = {device:String} AND incarnation = {incarnation:UInt32}"
END_OF_TIME_MS = 2**32 * 1000 - 1000


def in_range(level: str) -> str:
    """The records, or the whole buckets, that start between the parameters `from` and `to`."""
    width = WIDTHS_MS.get(level, 1)
    edges = (f"intDiv({{{name}:Int64}} + {width - 1}, {width}) * {width}" for name in ("from", "to"))
    start, end = (f"fromUnixTimestamp64Milli(least({edge}, {END_OF_TIME_MS}))" for edge in edges)
    return f"ts >= {start} AND ts < {end}"


def of_keys(keys: Collection[str]) -> str:
    """No keys means all. The query must be given them as the parameter `keys`."""
    return "key IN {keys:Array(String)}" if keys else "1"


class TooLarge(Refused):
    """The answer would take more bytes than its caller allowed."""

    def __init__(self) -> None:
        super().__init__("these are too many values for one answer: ask for fewer devices or keys")


def bounded_table(
    store: Store,
    sql: str,
    parameters: Parameters,
    max_bytes: int,
    given: pa.Table | None = None,
    **settings: Any,
) -> pa.Table:
    """Raises `TooLarge` before an answer of over `max_bytes`, as ClickHouse counts them, has left it."""
    try:
        return store.table(sql, parameters, given, **settings, max_result_bytes=max_bytes)
    except QueryFailed as failure:
        if failure.name != "TOO_MANY_ROWS_OR_BYTES":
            raise
        raise TooLarge from None

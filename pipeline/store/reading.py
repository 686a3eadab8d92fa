"""The limits on every query that answers a request."""

from typing import Any

import pyarrow as pa

from pipeline.errors import Refused
from pipeline.store.clickhouse import Parameters, QueryFailed, Store

LIMITS: dict[str, Any] = {
    "max_execution_time": 20,
    "max_result_rows": 2_000_000,
    "max_threads": 1,  # Each reads little, and a second thread would cost more than it saves.
    "output_format_arrow_compression_method": "none",
}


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

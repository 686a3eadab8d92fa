"""The limits on every query that answers a request."""

from typing import Any

LIMITS: dict[str, Any] = {
    "max_execution_time": 20,
    "max_result_rows": 2_000_000,
    "max_threads": 1,  # Each reads little, and a second thread would cost more than it saves.
    "output_format_arrow_compression_method": "none",
}

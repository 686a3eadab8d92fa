"""The limits on every query that answers a request."""

from typing import Any

LIMITS: dict[str, Any] = {
    "max_execution_time": 20,
    "max_result_rows": 2_000_000,
    "output_format_arrow_compression_method": "none",
}

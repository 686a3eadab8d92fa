"""What a message may hold, and the reasons for which one is refused."""

from enum import StrEnum

from pipeline.errors import Refused

MAX_MESSAGE_BYTES = 1 << 20
MAX_RECORDS = 10_000
MAX_KEYS = 2_000
MAX_NAME_BYTES = 255
MAX_VALUE_BYTES = 64 << 10
MAX_JSON_DEPTH = 32
MAX_EXACT_INTEGER = 2**53
MAX_FUTURE_MS = 15 * 60 * 1000
MIN_TIMESTAMP_MS = 94_694_400_000  # 1973-01-01. Today's time in seconds is smaller.

MAX_RECENT_EVENTS = 200_000
MAX_RECENT_TEXT_BYTES = 32 << 20


class Reason(StrEnum):
    UNDECODABLE = "undecodable"
    UNKNOWN_ORG = "unknown_org"
    INVALID = "invalid"
    TOO_LARGE = "too_large"
    FUTURE_TIMESTAMP = "future_timestamp"
    TIMESTAMP_TOO_SMALL = "timestamp_too_small"
    TOO_OLD = "too_old"
    FLOW_ERROR = "flow_error"
    WORKER_CRASH = "worker_crash"


def check_windows_size(events: int, text_bytes: int) -> None:
    """For one read of a device's recent events."""
    if events > MAX_RECENT_EVENTS or text_bytes > MAX_RECENT_TEXT_BYTES:
        raise Refused(
            f"these windows hold {events:,} events with {text_bytes:,} bytes of text, and an answer may hold "
            f"{MAX_RECENT_EVENTS:,} and {MAX_RECENT_TEXT_BYTES >> 20} MiB: name fewer keys with `key`"
        )

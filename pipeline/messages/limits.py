"""What a message may hold, and the reasons for which one is refused."""

from enum import StrEnum

MAX_MESSAGE_BYTES = 1 << 20
MAX_RECORDS = 10_000
MAX_KEYS = 2_000
MAX_NAME_BYTES = 255
MAX_VALUE_BYTES = 64 << 10
MAX_JSON_DEPTH = 32
MAX_EXACT_INTEGER = 2**53
MAX_FUTURE_MS = 15 * 60 * 1000
MIN_TIMESTAMP_MS = 94_694_400_000  # 1973-01-01. Today's time in seconds is smaller.


class Reason(StrEnum):
    UNDECODABLE = "undecodable"
    UNKNOWN_ORG = "unknown_org"
    INVALID = "invalid"
    TOO_LARGE = "too_large"
    FUTURE_TIMESTAMP = "future_timestamp"
    TIMESTAMP_TOO_SMALL = "timestamp_too_small"
    TOO_OLD = "too_old"
    FLOW_ERROR = "flow_error"

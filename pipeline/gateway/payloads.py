"""JSON payloads, in ThingsBoard's three shapes, as records of the wire format."""

from typing import Any

from pydantic_core import from_json

from pipeline.clock import epoch_ms
from pipeline.errors import Refused
from pipeline.gateway.thingsboard import with_texts_cast
from pipeline.messages.limits import MAX_RECORDS, Reason
from pipeline.messages.values import record_of

UNDATED = -1
"""The `ts` of a record that is still to be given one."""

_LATEST_MS = 2**62


class BadPayload(Refused):
    def __init__(self, reason: Reason, detail: str, record: int | None = None) -> None:
        super().__init__(detail if record is None else f"record {record}: {detail}")
        self.reason = reason


def telemetry_records(body: bytes, *, cast_texts: bool = False) -> list[dict[str, Any]]:
    """From `{"k": v}`, `{"ts", "values"}` or an array of those. `cast_texts` makes `"21.5"` a number."""
    payload = _parsed(body)
    readings = payload if isinstance(payload, list) else [payload]
    if len(readings) > MAX_RECORDS:
        raise BadPayload(Reason.TOO_LARGE, f"the message has over {MAX_RECORDS:,} records")
    return [_record(*_time_and_values(place, each), cast_texts) for place, each in enumerate(readings)]


def attribute_records(body: bytes, *, cast_texts: bool = False) -> list[dict[str, Any]]:
    if not isinstance(attributes := _parsed(body), dict):
        raise BadPayload(Reason.INVALID, "attributes must be one JSON object")
    return [_record(UNDATED, attributes, cast_texts)]


def _parsed(body: bytes) -> Any:
    try:
        # Unlike msgspec, it reads the NaN and Infinity that many devices write for a failed measurement.
        return from_json(body, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        raise BadPayload(Reason.UNDECODABLE, f"the body is not JSON: {error}") from None


def _record(ts: int, values: dict[str, Any], cast_texts: bool) -> dict[str, Any]:
    return record_of(ts, with_texts_cast(values) if cast_texts else values)


def _time_and_values(place: int, reading: Any) -> tuple[int, dict[str, Any]]:
    if not isinstance(reading, dict):
        raise BadPayload(Reason.INVALID, "a reading must be a JSON object", place)
    if "ts" not in reading or "values" not in reading:
        return UNDATED, reading
    if len(reading) > 2:
        extra = next(key for key in reading if key not in ("ts", "values"))
        raise BadPayload(Reason.INVALID, f"key {extra[:60]!r} would be lost: put it in `values`", place)
    if not isinstance(reading["values"], dict):
        raise BadPayload(Reason.INVALID, "`values` must be a JSON object", place)
    ts = reading["ts"]
    if type(ts) is not int or not 0 <= ts <= _LATEST_MS:
        ts = _unusual_time(place, ts)
    return ts, reading["values"]


def _unusual_time(place: int, ts: Any) -> int:
    """A time that is far out of range is brought to where validation can name its fault."""
    if ts is None:
        return UNDATED
    try:
        ms = int(ts) if type(ts) in (int, float) else epoch_ms(ts)
    except (ValueError, OverflowError, TypeError):
        raise BadPayload(Reason.INVALID, "`ts` must be epoch milliseconds or ISO 8601", place) from None
    return min(max(ms, 0), _LATEST_MS)

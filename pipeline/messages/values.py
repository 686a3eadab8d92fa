"""Python and JSON values as records of the wire format."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import msgspec
import numpy as np

from pipeline.errors import Refused
from pipeline.messages.limits import MAX_EXACT_INTEGER


def record_of(ts: int, values: Mapping[str, Any]) -> dict[str, Any]:
    """Put each value in the map of its type. `None` travels as NaN, which is skipped and counted."""
    numbers: dict[str, float] = {}
    booleans: dict[str, bool] = {}
    texts: dict[str, str] = {}
    jsons: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, float):
            numbers[key] = value
        elif isinstance(value, str):
            texts[key] = value
        elif isinstance(value, bool | np.bool_):
            booleans[key] = bool(value)
        elif isinstance(value, int | Integral):
            if abs(int(value)) <= MAX_EXACT_INTEGER:
                numbers[key] = float(value)
            else:
                jsons[key] = str(value)
        elif value is None or isinstance(value, Real):
            numbers[key] = np.nan if value is None else float(value)
        else:
            jsons[key] = _json(key, value)
    return {"ts": ts, "numbers": numbers, "booleans": booleans, "texts": texts, "json": jsons}


def _json(key: str, value: Any) -> str:
    if not isinstance(value, dict | list | tuple):
        raise Refused(f"key {key!r} is a {type(value).__name__}: send a number, boolean, text, list or dict")
    try:
        # Sorted, so that a resend whose objects list their keys in another order is still a duplicate.
        return msgspec.json.encode(value, order="sorted").decode()
    except (TypeError, RecursionError) as error:
        raise Refused(f"key {key!r} cannot be written as JSON: {error}") from None

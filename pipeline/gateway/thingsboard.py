"""ThingsBoard stores a text that spells a number as that number, and its devices rely on it.

The rules are those of its `JsonConverter` with type casting on, which is its default.
"""

import math
import re
from decimal import Decimal
from typing import Any

# No plus sign, exponent, space or final point. With over 16 decimals, it stays a text.
_NUMBER = re.compile(r"-?(?:\d+|\d*\.\d{1,16})")
_LONG = 2**63


def with_texts_cast(values: dict[str, Any]) -> dict[str, Any]:
    """Texts within objects and arrays are left alone."""
    return {key: _cast(value) if isinstance(value, str) else value for key, value in values.items()}


def _cast(text: str) -> str | int | float:
    if not _NUMBER.fullmatch(text):
        return text
    if "." in text:
        return number if math.isfinite(number := float(text)) else text
    whole = Decimal(text)  # Unlike `int`, it takes any number of digits.
    return int(whole) if -_LONG <= whole < _LONG else text

"""What could not be stored, and why."""

from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

from pipeline.columns import Ints
from pipeline.messages.limits import Reason

WHOLE_MESSAGE = -1


class Refusal(NamedTuple):
    message: int
    record: int
    """The record's place in its message, or `WHOLE_MESSAGE`."""
    reason: Reason
    detail: str
    """Names the cause. It may name a key, but never quotes a value."""


def refusals(
    messages: Ints, records: Ints | None, reason: Reason, details: str | Iterable[str]
) -> list[Refusal]:
    """One refusal a row. Without `records`, whole messages are refused."""
    places = repeat(WHOLE_MESSAGE) if records is None else records.tolist()
    texts = repeat(details) if isinstance(details, str) else details
    return list(map(Refusal, messages.tolist(), places, repeat(reason), texts))

"""An organisation's key dictionary, usage and dead letters."""

from typing import Annotated

from fastapi import APIRouter, Query
from msgspec import Meta, Struct

from pipeline.api.access import ReadOrg
from pipeline.api.backend import Engines
from pipeline.api.bodies import Json, described
from pipeline.api.parameters import ORG, Cursor, From, To, cursor_of, position_of, time_range
from pipeline.clock import month_of, now_ms
from pipeline.messages.limits import Reason
from pipeline.store import accounts
from pipeline.store.dead_letters import Choice, count_by_reason, entries
from pipeline.store.reading import LIMITS

router = APIRouter(tags=["Accounts"])

_HIGHEST = 2**63 - 1
_Natural = Annotated[int, Meta(ge=0, le=_HIGHEST)]


class KeyEntry(Struct):
    key: str
    id: int


class KeyPage(Struct):
    keys: list[KeyEntry]
    total: int
    max_keys: int
    next: str | None


class DayUsage(Struct):
    """`day` is the start of a UTC day."""

    day: int
    messages: int
    data_points: int


class Usage(Struct):
    messages: int
    data_points: int
    days: list[DayUsage]


class DeadLetter(Struct):
    """`records` lists the refused ones by their place in the message, or is empty for all of it."""

    id: int
    device: str
    arrived_at: int
    reason: str
    detail: str
    records: list[int]
    partition: int
    offset: int


class DeadLetterPage(Struct):
    """`reasons` counts all the organisation's letters, whatever the filter."""

    dead_letters: list[DeadLetter]
    reasons: dict[str, int]
    next: str | None


@router.get(ORG + "/keys", **described(KeyPage))
def list_keys(
    org: ReadOrg,
    backend: Engines,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 10_000,
    cursor: Cursor = None,
) -> Json:
    """The key dictionary, in order of id."""
    start = position_of(cursor, _Natural) if cursor else 0
    names = backend.control.sync().key_names[org.id]
    page = [KeyEntry(key, key_id) for key_id, key in enumerate(names[start : start + limit], start + 1)]
    following = cursor_of(start + limit) if start + limit < len(names) else None
    return Json(KeyPage(page, len(names), org.max_keys, following))


@router.get(ORG + "/usage", **described(Usage))
def usage(org: ReadOrg, backend: Engines, start: From = None, to: To = None) -> Json:
    """By UTC day of arrival, for the days that the range touches. It defaults to this month."""
    from_ms, to_ms = time_range(start, to, lambda end_ms: month_of(min(max(end_ms - 1, 0), now_ms()))[0])
    days = [DayUsage(*row.values()) for row in accounts.usage_by_day(backend.store, org.id, from_ms, to_ms)]
    return Json(Usage(sum(day.messages for day in days), sum(day.data_points for day in days), days))


@router.get(ORG + "/dead-letters", **described(DeadLetterPage))
def list_dead_letters(
    org: ReadOrg,
    backend: Engines,
    reason: Reason | None = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
    cursor: Cursor = None,
) -> Json:
    """Newest first."""
    before = position_of(cursor, tuple[_Natural, _Natural, _Natural]) if cursor else None
    chosen = Choice(org.id, reason and str(reason))
    found = entries(backend.store, chosen, limit + 1, newest_first=True, before=before, **LIMITS)
    page = [
        DeadLetter(it.id, it.device, it.arrived_ms, it.reason, it.detail, it.records, it.partition, it.offset)
        for it in found[:limit]
    ]
    following = (
        cursor_of((page[-1].arrived_at, page[-1].partition, page[-1].offset)) if found[limit:] else None
    )
    reasons = {each.reason: each.letters for each in count_by_reason(backend.store, Choice(org.id), **LIMITS)}
    return Json(DeadLetterPage(page, reasons, following))

"""A device's history, a page at a time."""

import asyncio
from dataclasses import dataclass, replace
from datetime import UTC
from functools import cache, partial
from typing import Annotated, Any, Literal, cast
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from fastapi import APIRouter, Depends, Query
from msgspec import Meta, Raw, Struct

from pipeline.api import levels, rows
from pipeline.api.access import ReadOrg
from pipeline.api.backend import Backend, Engines
from pipeline.api.bodies import Json, described
from pipeline.api.exports.downloads import FILE_CONTENT, AskedFormat, Download
from pipeline.api.large_reads import SMALL_BYTES, read_in_budget
from pipeline.api.parameters import DEV, Cursor, Device, From, Keys, To, cursor_of, position_of, time_range
from pipeline.api.routes.devices import known_device
from pipeline.clock import DAY_MS, duration_ms, now_ms
from pipeline.columns import as_numpy, run_starts
from pipeline.errors import Refused
from pipeline.store import history
from pipeline.store.export import Selection
from pipeline.store.history import Span
from pipeline.store.reading import TooLarge

MAX_ROLLUP_VALUES = 200_000
"""In one page."""
MAX_RAW_PAGE_BYTES = 64 << 20

Level = Literal["raw", "minute", "hour", "day"]

router = APIRouter(tags=["Reading"])

_WIDEST_MS = 3660 * DAY_MS
_zones = cache(available_timezones)


class HistoryRow(Struct):
    """A whole record, or a bucket in which each value is `{"sum", "count", "min", "max", "last", "avg"}`."""

    ts: int
    values: dict[str, Any]


class History(Struct, omit_defaults=True):
    """`resolution` is the level that was read. `kept_from` is its start, if the range starts earlier."""

    resolution: Level
    rows: list[HistoryRow]
    next: str | None
    kept_from: int | None = None


class _Position(Struct, array_like=True):
    """Of a page's first row. It keeps the level, so that pages agree as time passes."""

    level: Level
    ms: Annotated[int, Meta(ge=0, le=2**53)]
    revision: Annotated[int, Meta(ge=0, lt=2**32)] = 0


@dataclass(frozen=True)
class HistoryQuery:
    span: Span
    """What is left to read, after any earlier pages."""
    level: Level
    keys: list[str]
    from_ms: int
    """Of the whole range."""
    from_given: bool
    buckets: int | list[int] | None = None
    revision: int = 0


def _query(
    org: ReadOrg,
    device: Device,
    keys: Keys,
    backend: Engines,
    start: From = None,
    to: To = None,
    resolution: Literal["auto", Level] = "auto",
    interval: Annotated[str | None, Query(description="A bucket width, such as 15m, 6h or 7d.")] = None,
    timezone: Annotated[str | None, Query(description="Such as Europe/Istanbul, for its days.")] = None,
    cursor: Cursor = None,
) -> HistoryQuery:
    if timezone is not None and timezone not in _zones():
        raise Refused("`timezone` must be a name from the time zone database, such as Europe/Istanbul")
    zone, now = ZoneInfo(timezone) if timezone else None, now_ms()
    from_ms, to_ms = time_range(start, to, lambda end_ms: min(end_ms, now) - DAY_MS, zone or UTC)
    asked = levels.Range(from_ms, to_ms, now, org.retention)
    span_of = partial(Span, org.id, device, backend.state.incarnation(org.id, device), org.retention)
    query_of = partial(HistoryQuery, keys=keys, from_ms=from_ms, from_given=start is not None)
    position = position_of(cursor, _Position) if cursor else None
    if position:
        asked = replace(asked, from_ms=position.ms)

    if interval is None and zone is None:
        span = span_of(asked.from_ms, to_ms)
        if position:
            return query_of(span, position.level, revision=position.revision)
        # An open end also takes in readings from clocks that run ahead, and that adds nothing to its length.
        measured = replace(asked, to_ms=now if to is None else to_ms)
        level = levels.automatic_level(measured) if resolution == "auto" else resolution
        # Only numbers roll up, so a rollup would show nothing of a key that holds none.
        if resolution == "auto" and level != "raw" and history.only_in_raw(backend.store, span, level, keys):
            level = "raw"
        return query_of(span, cast(Level, level))

    buckets = _buckets(asked, interval or "1d", zone)
    source = "auto" if zone and resolution == "day" else resolution
    level = levels.level_for(asked, buckets, position.level if position else source)
    return query_of(span_of(buckets.from_ms, buckets.to_ms), cast(Level, level), buckets=buckets.spacing)


def _buckets(asked: levels.Range, interval: str, zone: ZoneInfo | None) -> levels.Buckets:
    try:
        width_ms = duration_ms(interval)
    except ValueError:
        width_ms = 0
    if not 0 < width_ms <= _WIDEST_MS:
        raise Refused("`interval` must be a width of up to ten years, such as 15m, 6h or 7d")
    if zone is None:
        return levels.even_buckets(asked, width_ms, interval)
    if width_ms % DAY_MS:
        raise Refused("with `timezone`, `interval` must be whole days")
    return levels.local_days(asked, width_ms // DAY_MS, zone)


@router.get(DEV + "/history", **described(History, content=FILE_CONTENT))
async def read_history(
    org: ReadOrg,
    query: Annotated[HistoryQuery, Depends(_query)],
    backend: Engines,
    kind: AskedFormat,
    limit: Annotated[int, Query(ge=1, le=100_000, description="Rows in a page.")] = 10_000,
) -> Json | Download:
    """Oldest first; the last 24 hours by default. A bucket is in the range when its start is."""
    if kind:
        selection = await asyncio.to_thread(_selection, backend, query)
        return Download(backend, org, selection, kind, from_given=query.from_given)
    return await read_in_budget(backend, org.id, partial(_page, backend, query, limit))


def _selection(backend: Backend, query: HistoryQuery) -> Selection:
    if query.buckets is not None or query.revision:
        raise Refused("a file holds one stored level whole: leave out `interval`, `timezone` and `cursor`")
    span = query.span
    known_device(backend, span.org, span.device)
    return Selection(span.org, query.level, span.device, query.keys, span.from_ms, span.to_ms)


def _page(backend: Backend, query: HistoryQuery, limit: int, max_bytes: int) -> Json:
    text, following = (_raw_page if query.level == "raw" else _rollup_page)(backend, query, limit, max_bytes)
    if text == b"[]":
        known_device(backend, query.span.org, query.span.device)
    kept_from = levels.cut_off_at(query.level, query.span.retention, query.from_ms)
    return Json(
        History(query.level, cast(Any, Raw(text)), cursor_of(following) if following else None, kept_from)
    )


def _raw_page(
    backend: Backend, query: HistoryQuery, limit: int, max_bytes: int
) -> tuple[bytes, _Position | None]:
    span, keys, large = query.span, query.keys, max_bytes > SMALL_BYTES
    found = history.raw_rows(backend.store, span, query.revision, keys, limit + 1, stops_early=large)
    fitting = max(int(np.searchsorted(rows.raw_bytes(found), min(max_bytes, MAX_RAW_PAGE_BYTES))), 1)
    if fitting < min(limit, len(found)) and not large:
        raise TooLarge
    page, following = found[: min(limit, fitting)], None
    if len(found) > len(page) or (large and found.nbytes > history.PAGE_BYTES):
        following = _Position("raw", page["ms"][-1].as_py(), page["revision"][-1].as_py() + 1)
    return rows.raw_json(page), following


def _rollup_page(
    backend: Backend, query: HistoryQuery, limit: int, max_bytes: int
) -> tuple[bytes, _Position | None]:
    """A bucket is never split between pages."""
    span, keys = query.span, query.keys
    most = min((limit + 1) * len(keys) or MAX_ROLLUP_VALUES, MAX_ROLLUP_VALUES)
    found = history.rollup_rows(backend.store, span, query.level, query.buckets, keys, most + 1)
    if rows.member_bytes(found["key"], 6) > max_bytes:
        raise TooLarge
    ms = as_numpy(found["ms"].combine_chunks())
    starts = np.flatnonzero(run_starts(ms))
    whole = min(limit, len(starts) - (len(found) > most))
    if whole == len(starts):
        return rows.rollup_json(found), None
    if not whole:
        raise Refused(f"a bucket has over {MAX_ROLLUP_VALUES:,} keys: name some")
    return rows.rollup_json(found[: starts[whole]]), _Position(query.level, int(ms[starts[whole]]))

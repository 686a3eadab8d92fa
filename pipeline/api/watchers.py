"""Who watches which devices, and the one poller that feeds them all.

A watcher has no queue. It has a cursor, the commits that it has been given, and at most one delivery in hand.
When it is ready for more it gets what has moved since its cursor, so the store itself coalesces what a slow
watcher missed, and a snapshot is simply what has moved since the beginning. Watchers with the same cursor
share one query.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from pipeline import metrics
from pipeline.errors import Refused, Unavailable
from pipeline.store import live
from pipeline.store.clickhouse import Store
from pipeline.store.live import Commits

log = logging.getLogger(__name__)

MAX_WATCHERS = 2_000
MAX_ORG_VALUES = 500_000
MAX_DELIVERY_BYTES = 64 << 20
MAX_HELD_BYTES = 256 << 20
"""For all deliveries that watchers have yet to read."""

_POLL_SECONDS = 0.05
_GAP_SECONDS = 0.25
_OUTAGE_SECONDS = 1.0
_WARNING_SECONDS = 60
_CHUNK_BYTES = 64 << 10
_NARROW = "name the devices or keys to watch"
_STOPPING = "the server is stopping"


class Scope(NamedTuple):
    org: str
    devices: frozenset[str]
    keys: frozenset[str]
    """Either is empty for all."""


@dataclass(eq=False)
class Watcher:
    scope: Scope
    cursor: Commits = ()
    unsent: bytes = b""
    given_at: float = 0
    being_read_for: bool = False
    ended: Exception | None = None
    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    _sent_at: float = -math.inf

    def give(self, delivery: bytes, cursor: Commits) -> None:
        if (delivery or not self.cursor) and not self.ended:
            self.unsent, self.given_at = delivery, time.monotonic()
            self.stirred.set()
        self.cursor = cursor

    def end(self, reason: Exception) -> None:
        self.ended, self.unsent = self.ended or reason, b""
        self.stirred.set()

    async def chunks(self) -> AsyncIterator[bytes]:
        """The delivery in hand, in whole events. It has a series once, so spacing it limits the rate."""
        if self.unsent:
            await asyncio.sleep(self._sent_at + _GAP_SECONDS - time.monotonic())
            start = 0
            while start < len(self.unsent):
                end = self.unsent.find(b"\n\n", start + _CHUNK_BYTES)
                end = len(self.unsent) if end < 0 else end + 2
                yield self.unsent[start:end]
                await asyncio.sleep(0)  # A write that finds room lets nobody else run.
                start = end
            self.unsent, self._sent_at = b"", time.monotonic()


class Watchers:
    """For one event loop. It asks the store nothing while nobody watches."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._all: set[Watcher] = set()
        self._closed, self._warned_at = False, -math.inf
        self._commits: Commits = ()
        self._poller: asyncio.Task[None] | None = None
        self._side_reads: set[asyncio.Task[None]] = set()
        self._snapshot_lane, self._org_lane = asyncio.Semaphore(2), asyncio.Semaphore(2)

    def add(self, scope: Scope) -> Watcher:
        if self._closed:
            raise Unavailable(_STOPPING)
        if len(self._all) >= MAX_WATCHERS:
            raise Unavailable(f"this server has {MAX_WATCHERS:,} watchers, which is its limit")
        self._all.add(watcher := Watcher(scope))
        metrics.watchers.set(len(self._all))
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        return watcher

    def remove(self, watcher: Watcher) -> None:
        self._all.discard(watcher)
        metrics.watchers.set(len(self._all))

    def close(self) -> None:
        self._closed = True
        for watcher in self._all:
            watcher.end(Unavailable(_STOPPING))

    async def _poll(self) -> None:
        while self._all:
            # A watcher that comes during the read waits for the next: its snapshot must not predate it.
            present, before = list(self._all), self._commits
            try:
                self._commits = await asyncio.to_thread(live.last_commits, self._store)
            except Exception as error:  # noqa: BLE001
                self._fail(present, error)
                await asyncio.sleep(_OUTAGE_SECONDS)
                continue
            await self._feed(present, before)
            await asyncio.sleep(_POLL_SECONDS if self._commits == before else _GAP_SECONDS)

    async def _feed(self, watchers: list[Watcher], before: Commits) -> None:
        """Those who follow devices and have kept up wait for nobody else's read."""
        groups: dict[tuple[Commits, Scope | None], list[Watcher]] = defaultdict(list)
        for each in watchers:
            if each.cursor != self._commits and not (each.unsent or each.being_read_for or each.ended):
                each.being_read_for = True
                groups[each.cursor, None if each.scope.devices else each.scope].append(each)
        in_step = groups.pop((before, None), []) if before else []
        for (_, whole_org), group in groups.items():
            lane = self._org_lane if whole_org else self._snapshot_lane
            self._side_reads.add(task := asyncio.create_task(self._read_in_turn(lane, group)))
            task.add_done_callback(self._side_reads.discard)
        if in_step:
            await self._read(in_step)

    async def _read_in_turn(self, lane: asyncio.Semaphore, group: list[Watcher]) -> None:
        async with lane:
            if group := [each for each in group if each in self._all]:
                await self._read(group)

    async def _read(self, group: list[Watcher]) -> None:
        scopes, since, upto = {each.scope for each in group}, group[0].cursor, self._commits
        try:
            deliveries = await asyncio.to_thread(_deliveries, self._store, scopes, since, upto)
        except Exception as error:  # noqa: BLE001
            self._fail(group, error)
            await asyncio.sleep(_OUTAGE_SECONDS)
        else:
            for each in group:
                if len(deliveries[each.scope]) > MAX_DELIVERY_BYTES:
                    each.end(Refused(f"the values are over {MAX_DELIVERY_BYTES >> 20} MiB: {_NARROW}"))
                each.give(deliveries[each.scope], upto)
            self._shed()
        for each in group:
            each.being_read_for = False

    def _fail(self, watchers: list[Watcher], error: Exception) -> None:
        """A stream that has begun waits an outage out. Any other failure is its request's to report."""
        if isinstance(error, Unavailable) and time.monotonic() > self._warned_at + _WARNING_SECONDS:
            log.warning("live values are waiting: %s", error)
            self._warned_at = time.monotonic()
        for each in watchers:
            if not (each.cursor and isinstance(error, Unavailable)):
                each.end(error)

    def _shed(self) -> None:
        """End the streams that have been stuck longest, until the rest fit. Some share their bytes."""
        held: dict[int, list[Watcher]] = defaultdict(list)
        for each in self._all:
            if each.unsent:
                held[id(each.unsent)].append(each)
        excess = sum(len(holders[0].unsent) for holders in held.values()) - MAX_HELD_BYTES
        for holders in sorted(held.values(), key=lambda holders: holders[0].given_at):
            if excess <= 0:
                break
            excess -= len(holders[0].unsent)
            for each in holders:
                each.end(Unavailable("the stream was not read fast enough"))


def _deliveries(store: Store, scopes: set[Scope], since: Commits, upto: Commits) -> dict[Scope, bytes]:
    """For one whole organisation, or for any number of scopes that name their devices."""
    scope = next(iter(scopes))
    if not scope.devices:
        events = live.moved_in_org(store, scope.org, scope.keys, since, upto, MAX_ORG_VALUES + 1)
        if len(events) > MAX_ORG_VALUES:
            raise Refused(f"the organisation has over {MAX_ORG_VALUES:,} values: {_NARROW}")
        return {scope: pl.Series(events).str.join().cast(pl.Binary).item()}

    devices = {(each.org, device) for each in scopes for device in each.devices}
    moved = _by_device(live.moved_on_devices(store, devices, since, upto))
    return {
        each: "".join(
            event
            for device in each.devices
            for key, event in moved.get((each.org, device), ())
            if not each.keys or key in each.keys
        ).encode()
        for each in scopes
    }


def _by_device(moved: pa.Table) -> dict[tuple[str, str], list[tuple[str, str]]]:
    rows = pl.DataFrame(moved).group_by("org", "device").agg("key", "event").iter_rows()
    return {(org, device): list(zip(keys, events, strict=True)) for org, device, keys, events in rows}

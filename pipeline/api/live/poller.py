"""The one poller that feeds all the watchers of an API process.

Watchers that name devices and have kept up share one small query, whatever their organisation. Every other
read, and any that proves too large or slow for that query, takes its organisation's turn.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from pipeline import metrics
from pipeline.api.live.events import read_updates
from pipeline.api.live.unsent import UnsentUpdates
from pipeline.api.live.watcher import UPDATE_INTERVAL_SECONDS, Scope, Watcher
from pipeline.api.shares import Shares
from pipeline.errors import Refused, Unavailable
from pipeline.store import live
from pipeline.store.clickhouse import Store
from pipeline.store.live import Commits, Limits
from pipeline.store.reading import TooLarge

log = logging.getLogger(__name__)

MAX_WATCHERS = 2_000
ORG_LIMITS = Limits(values=500_000, bytes=64 << 20, seconds=20)
SHARED_LIMITS = Limits(values=50_000, bytes=8 << 20, seconds=1)

_MAX_READS = 4
_SEPARATE_SECONDS = 30
"""After the shared query has failed, each organisation is read separately for this long."""
_POLL_SECONDS = 0.05
_OUTAGE_SECONDS = 1.0
_WARNING_SECONDS = 60
_STOPPING = "the server is stopping"


class Poller:
    """For one event loop. It asks the store nothing while nobody watches."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._watchers: set[Watcher] = set()
        self._places = Shares("watchers", MAX_WATCHERS)
        self._reads = Shares("reads for watchers", _MAX_READS, MAX_WATCHERS)
        self._unsent = UnsentUpdates()
        self._closed = False
        self._warned_at = self._separate_until = -math.inf
        self._commits: Commits = ()
        self._polling: asyncio.Task[None] | None = None
        self._reading: set[asyncio.Task[None]] = set()

    def add(self, scope: Scope) -> Watcher:
        if self._closed:
            raise Unavailable(_STOPPING)
        self._places.take(scope.org)
        self._watchers.add(watcher := Watcher(scope))
        metrics.watchers.set(len(self._watchers))
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        return watcher

    def remove(self, watcher: Watcher) -> None:
        watcher.end(Unavailable("the stream is closed"))
        self._watchers.remove(watcher)
        self._places.release(watcher.scope.org)
        metrics.watchers.set(len(self._watchers))

    def close(self) -> None:
        self._closed = True
        for watcher in self._watchers:
            watcher.end(Unavailable(_STOPPING))

    async def _poll(self) -> None:
        while self._watchers:
            # A watcher that comes during the read waits for the next: its snapshot must not predate it.
            present, before = list(self._watchers), self._commits
            try:
                self._commits = await asyncio.to_thread(live.last_commits, self._store)
            except Exception as error:  # noqa: BLE001
                await self._fail(present, error)
            else:
                await self._feed(present, before)
                await asyncio.sleep(_POLL_SECONDS if self._commits == before else UPDATE_INTERVAL_SECONDS)
            self._unsent.release_read()

    async def _feed(self, watchers: list[Watcher], before: Commits) -> None:
        shared: list[Watcher] = []
        separate: list[Watcher] = []
        sharing = before and time.monotonic() > self._separate_until
        for each in watchers:
            if each.cursor != self._commits and not (each.unsent or each.in_query or each.ended):
                (shared if sharing and each.cursor == before and each.scope.devices else separate).append(
                    each
                )
        self._start_reads(_grouped(separate, _query_of))
        if shared:
            try:
                await self._read(shared, SHARED_LIMITS)
            except Exception:  # noqa: BLE001  The separate reads will show whom it concerns.
                self._separate_until = time.monotonic() + _SEPARATE_SECONDS
                self._start_reads(_grouped(shared, _query_of))

    def _start_reads(self, groups: Iterable[list[Watcher]]) -> None:
        for group in groups:
            for each in group:
                each.in_query = True
            self._reading.add(task := asyncio.create_task(self._read_in_turn(group)))
            task.add_done_callback(self._reading.discard)

    async def _read_in_turn(self, group: list[Watcher]) -> None:
        """For watchers of one organisation that have the same cursor."""
        try:
            async with self._reads.turn(group[0].scope.org):
                if waiting := [each for each in group if not each.ended]:
                    await self._read(waiting, ORG_LIMITS)
        except TooLarge:
            if len(by_scope := _grouped(group, lambda each: each.scope)) > 1:
                self._start_reads([each for same in by_scope[half::2] for each in same] for half in (0, 1))
                return
            limits = f"over {ORG_LIMITS.values:,} values or {ORG_LIMITS.bytes >> 20} MiB"
            await self._fail(group, Refused(f"the stream has {limits}: name the devices or keys to watch"))
        except Exception as error:  # noqa: BLE001
            await self._fail(group, error)
        for each in group:
            each.in_query = False

    async def _read(self, group: list[Watcher], limits: Limits) -> None:
        by_scope = {same[0].scope: same for same in _grouped(group, lambda each: each.scope)}
        since, upto = group[0].cursor, self._commits
        updates = await asyncio.to_thread(read_updates, self._store, by_scope, since, upto, limits)
        for scope, watchers in by_scope.items():
            # Those whose update finds no room keep their cursor, and so are read for again.
            if self._unsent.admit(scope.org, updates[scope], watchers):
                for each in watchers:
                    each.give(updates[scope], upto)

    async def _fail(self, watchers: list[Watcher], error: Exception) -> None:
        """A stream that has begun waits an outage out. Any other failure is its request's to report."""
        if isinstance(error, Unavailable) and time.monotonic() > self._warned_at + _WARNING_SECONDS:
            log.warning("live values are waiting: %s", error)
            self._warned_at = time.monotonic()
        for each in watchers:
            if not (each.cursor and isinstance(error, Unavailable)):
                each.end(error)
        await asyncio.sleep(_OUTAGE_SECONDS)


def _query_of(watcher: Watcher) -> Hashable:
    """Watchers for which this is equal can share one of their organisation's queries."""
    return watcher.cursor, watcher.scope.org, None if watcher.scope.devices else watcher.scope


def _grouped(watchers: list[Watcher], key: Callable[[Watcher], Hashable]) -> list[list[Watcher]]:
    groups: dict[Hashable, list[Watcher]] = defaultdict(list)
    for each in watchers:
        groups[key(each)].append(each)
    return list(groups.values())

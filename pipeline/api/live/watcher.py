"""One live stream.

A watcher has no queue. It has a cursor, which is the commits that it has been given, and at most one unsent
update. When it is ready for more it gets what has moved since its cursor. So the store itself coalesces what
a slow watcher missed, and a snapshot is simply what has moved since the beginning.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.store.live import Commits

UPDATE_INTERVAL_SECONDS = 0.25

_CHUNK_BYTES = 64 << 10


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
    in_query: bool = False
    ended: Exception | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when it is given an update, or is ended."""
    _sent_at: float = -math.inf

    def give(self, update: bytes, cursor: Commits) -> None:
        if (update or not self.cursor) and not self.ended:
            self.unsent = update
            self.changed.set()
        self.cursor = cursor

    def end(self, reason: Exception) -> None:
        self.ended, self.unsent = self.ended or reason, b""
        self.changed.set()

    async def chunks(self) -> AsyncIterator[bytes]:
        """The unsent update, in whole events. It has each series once, so spacing updates limits the rate."""
        if self.unsent:
            await asyncio.sleep(self._sent_at + UPDATE_INTERVAL_SECONDS - time.monotonic())
            start = 0
            while start < len(self.unsent):
                end = self.unsent.find(b"\n\n", start + _CHUNK_BYTES)
                end = len(self.unsent) if end < 0 else end + 2
                yield self.unsent[start:end]
                await asyncio.sleep(0)  # A write that finds room lets nobody else run.
                start = end
            self.unsent, self._sent_at = b"", time.monotonic()

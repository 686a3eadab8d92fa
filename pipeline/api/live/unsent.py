"""The updates that watchers have yet to read, counted against each organisation's share of memory."""

import time
from typing import NamedTuple

from pipeline.api.live.watcher import Watcher
from pipeline.api.shares import Shares
from pipeline.errors import Unavailable

MAX_UNSENT_BYTES = 256 << 20
STUCK_SECONDS = 5


class _Update(NamedTuple):
    org: str
    events: bytes
    watchers: list[Watcher]
    given_at: float

    @property
    def readers(self) -> list[Watcher]:
        return [each for each in self.watchers if each.unsent is self.events]


class UnsentUpdates:
    def __init__(self) -> None:
        self._bytes = Shares("bytes of unread live values", MAX_UNSENT_BYTES)
        self._updates: list[_Update] = []
        """Oldest first."""

    def admit(self, org: str, events: bytes, watchers: list[Watcher]) -> bool:
        """Count an update that these watchers are about to be given. False if it must wait.

        To make room, it ends the streams that have been stuck longest, but only the organisation's own.
        """
        if not events:
            return True
        while not self._bytes.has_room(org, len(events)):
            oldest = next((each for each in self._updates if each.org == org), None)
            if oldest is None or time.monotonic() < oldest.given_at + STUCK_SECONDS:
                return False
            for each in oldest.readers:
                each.end(Unavailable("the stream was not read fast enough"))
            self.release_read()
        self._bytes.take(org, len(events))
        self._updates.append(_Update(org, events, watchers, time.monotonic()))
        return True

    def release_read(self) -> None:
        updates, self._updates = self._updates, []
        for update in updates:
            if update.readers:
                self._updates.append(update)
            else:
                self._bytes.release(update.org, len(update.events))

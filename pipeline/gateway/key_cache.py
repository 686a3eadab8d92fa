"""The API keys and device tokens that a process has seen, by digest."""

import threading
from typing import NamedTuple

from cachetools import LRUCache

from pipeline.store.credentials import Credential

MAX_CACHED_KEYS = 200_000


class CachedKey(NamedTuple):
    credential: Credential
    revocation_mark: int
    """What `credentials.revocation_mark` was when ClickHouse last showed this key."""


class KeyCache:
    """Safe to share between threads.

    When it is full, the organisation that has the most keys in it loses its least recently used one. So an
    organisation can push out only the keys of one that has more than it has.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._org_of: dict[str, str] = {}
        self._by_org: dict[str, LRUCache[str, CachedKey]] = {}

    def get(self, digest: str) -> CachedKey | None:
        with self._lock:
            org = self._org_of.get(digest)
            return None if org is None else self._by_org[org][digest]

    def put(self, key: CachedKey) -> None:
        digest, org = key.credential.digest, key.credential.org
        with self._lock:
            self._remove(digest)
            if org not in self._by_org:
                self._by_org[org] = LRUCache(MAX_CACHED_KEYS + 1)
            self._org_of[digest], self._by_org[org][digest] = org, key
            if len(self._org_of) > MAX_CACHED_KEYS:
                del self._org_of[max(self._by_org.values(), key=len).popitem()[0]]

    def remove(self, digest: str) -> None:
        with self._lock:
            self._remove(digest)

    def _remove(self, digest: str) -> None:
        if (org := self._org_of.pop(digest, None)) is not None:
            del self._by_org[org][digest]

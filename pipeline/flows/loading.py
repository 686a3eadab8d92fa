"""Compiled forms of the flows that were saved, which an earlier release may have checked."""

import logging
import threading

from cachetools import LRUCache

from pipeline.errors import Refused
from pipeline.flows.blocks import Unreadable
from pipeline.flows.flow import Flow
from pipeline.flows.parser import parsing
from pipeline.flows.pausing import Pausable

log = logging.getLogger(__name__)

_CACHE_BYTES = 64 << 20

_cache: LRUCache[str, tuple[Flow, int]] = LRUCache(_CACHE_BYTES, getsizeof=lambda entry: entry[1])
_lock = threading.Lock()


def load(source: str) -> Pausable[Flow]:
    """It never raises. A flow that cannot be compiled has a `fault`, and fails every record with it."""
    with _lock:
        if cached := _cache.get(source):
            return cached[0]
    try:
        flow = yield from parsing(source)
    except Refused as error:
        flow = _unreadable(str(error))
    except (GeneratorExit, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # A panic in Polars is no `Exception`.
        log.exception("a saved flow could not be compiled")
        flow = _unreadable(f"compiling it raised {type(error).__name__}, which is a bug in Tidemark")
    with _lock:
        _cache[source] = flow, min(4 * len(source) + flow.compiled_bytes, _CACHE_BYTES)
    return flow


def _unreadable(cause: str) -> Flow:
    fault = f"this release cannot read the saved flow: {cause}"
    return Flow((Unreadable("flow", "steps", 1, fault),), False, frozenset(), frozenset(), fault)

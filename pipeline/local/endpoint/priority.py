"""Merges give way to queries. ClickHouse's own setting for that does nothing without CAP_SYS_NICE."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_NICENESS = 10
_LOOK_SECONDS = 5


def let_merges_yield() -> None:
    """Blocks until the engine has started its merge threads, with its first table. They last. Linux only."""
    while not (threads := list(_merge_threads())):
        time.sleep(_LOOK_SECONDS)
    for thread in threads:
        os.setpriority(os.PRIO_PROCESS, thread, _NICENESS)


def _merge_threads() -> Iterator[int]:
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread may have ended meanwhile.
            if name.read_text() == "MergeMutate\n":
                yield int(name.parent.name)

"""Merges give way to queries. ClickHouse's own setting for that does nothing without CAP_SYS_NICE."""

import os
import time
from contextlib import suppress
from pathlib import Path

_NICENESS = 10
_LOOK_SECONDS = 5


def keep_merges_yielding() -> None:
    """For a thread of its own, since the engine starts its merge threads with its first table. Linux only."""
    while True:
        for name in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):  # The thread may have ended meanwhile.
                if name.read_text() == "MergeMutate\n":
                    os.setpriority(os.PRIO_PROCESS, int(name.parent.name), _NICENESS)
        time.sleep(_LOOK_SECONDS)

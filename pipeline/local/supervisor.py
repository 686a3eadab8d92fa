"""Starts again whatever dies."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pipeline.errors import TidemarkError
from pipeline.local.process import Process

FIRST_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 30.0
# A process that lasted this long was healthy, so its next death starts the back-off afresh.
HEALTHY_SECONDS = 60.0
_CHECK_SECONDS = 0.25


@contextmanager
def supervising(processes: Sequence[Process], report: Callable[[str], None]) -> Iterator[None]:
    """Keep running processes alive in the background, with one line to `report` for each death."""
    done = threading.Event()
    keepers = [
        threading.Thread(target=_keep, args=(process, done, report), daemon=True) for process in processes
    ]
    try:
        for keeper in keepers:
            keeper.start()
        yield
    finally:
        done.set()
        for keeper in filter(threading.Thread.is_alive, keepers):
            keeper.join()


def _keep(process: Process, done: threading.Event, report: Callable[[str], None]) -> None:
    delay, started, failure = FIRST_DELAY_SECONDS, time.monotonic(), None
    while not done.wait(_CHECK_SECONDS):
        if process.running:
            continue
        if time.monotonic() - started > HEALTHY_SECONDS:
            delay = FIRST_DELAY_SECONDS
        report(f"{failure or process.describe_end()}; restarting it in {delay:g} s")
        if done.wait(delay):
            return
        delay, started, failure = min(2 * delay, MAX_DELAY_SECONDS), time.monotonic(), None
        try:
            process.start()
        except (TidemarkError, OSError) as error:
            failure = f"{process.name} did not start: {error}"

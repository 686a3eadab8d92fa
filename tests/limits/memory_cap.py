"""Ends a process that passes a memory cap, as a container's limit would."""

import threading
from contextlib import contextmanager, suppress

import psutil

WORKER_BYTES = 2 * 10**9


@contextmanager
def memory_cap(pid, most_bytes=WORKER_BYTES):
    """Yields a list that holds the highest resident size seen."""
    process, peak, done = psutil.Process(pid), [0], threading.Event()

    def watch():
        with suppress(psutil.NoSuchProcess):
            while not done.wait(0.02):
                peak[0] = max(peak[0], process.memory_info().rss)
                if peak[0] > most_bytes:
                    process.kill()

    (thread := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()
        assert peak[0] <= most_bytes, f"the process took {peak[0]:,} bytes"

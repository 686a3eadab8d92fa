"""`tidemark up` itself: how soon it is ready, and what it uses while nothing arrives."""

import subprocess
import sys
import time

import psutil

from benchmarks.harness import Bench, Figures, cpu_seconds
from tests.support.deployment import eventually

_SETTLE_SECONDS, _IDLE_SECONDS = 15, 30


def run(bench: Bench) -> Figures:
    data, figures = bench.folder / "up", {}
    command = [sys.executable, "-m", "pipeline", "up", "--data", str(data), "--port", "0"]
    for start in ("first start", "restart"):
        started = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as up:
            try:
                eventually((data / "env").exists)
                figures[f"{start}, s"] = time.monotonic() - started
                if start == "restart":
                    figures |= _idle(psutil.Process(up.pid), bench)
            finally:
                up.terminate()
    return figures


def _idle(up: psutil.Process, bench: Bench) -> Figures:
    time.sleep(bench.scaled(_SETTLE_SECONDS))
    pids = [up.pid, *(child.pid for child in up.children(recursive=True))]
    before = sum(map(cpu_seconds, pids))
    time.sleep(seconds := bench.scaled(_IDLE_SECONDS))
    return {"idle, % of a core": 100 * (sum(map(cpu_seconds, pids)) - before) / seconds}

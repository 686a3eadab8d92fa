"""A child process that has a bounded log and never outlives its parent."""

import logging
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import IO, Self

from pipeline.errors import Unavailable

LOG_BYTES = 5 * 2**20
POLL_SECONDS = 0.05
GRACE_SECONDS = 30
# Leads the child's process group, and kills that group when its input closes. The system closes the input
# however the parent ends, so this holds after kill -9 too.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")


class Process:
    """One program, which can be started again after it ends. As a context manager it is ready inside."""

    ready_text: str | None = None
    """What the program prints once it serves. Subclasses set this or override `is_ready`."""

    def __init__(
        self, name: str, command: Sequence[str], log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.command = command
        self.log = log
        self.environment = environment
        self.last_line = ""
        self.on_line: Callable[[str], None] = lambda _: None
        """Hears each line that the program prints, on another thread."""
        self._announced = False
        self._child: subprocess.Popen[str] | None = None
        self._copier: threading.Thread | None = None

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> None:
        """Start the program and return without waiting for it to be ready."""
        assert not self.running, f"{self.name} is running already"
        self.wait()
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self._announced, self.last_line = False, ""
        guard = subprocess.Popen(
            _GUARD,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        child = self._child = subprocess.Popen(
            self.command,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            process_group=guard.pid,
        )
        threading.Thread(target=_end_group_after, args=(child, guard), daemon=True).start()
        self._copier = threading.Thread(target=self._copy_to_log, args=(child.stdout,), daemon=True)
        self._copier.start()

    def run(self) -> None:
        """Run the program to its end. Raises `Unavailable` if it fails."""
        try:
            self.start()
            if self.wait():
                raise Unavailable(self.describe_end())
        finally:
            self.kill()

    def is_ready(self) -> bool:
        return self._announced

    def wait_ready(self, timeout_seconds: float = 120) -> None:
        """Block until the program serves. Raises `Unavailable` if it ends first, or takes too long."""
        deadline = time.monotonic() + timeout_seconds
        while not (self.running and self.is_ready()):
            if not self.running:
                raise Unavailable(self.describe_end())
            if time.monotonic() > deadline:
                raise Unavailable(f"{self.name} was not ready after {timeout_seconds:g} s: see {self.log}")
            time.sleep(POLL_SECONDS)

    def wait(self) -> int | None:
        """Block until the program has ended and its log is whole. Returns its exit status, if it ever ran."""
        if self._copier:
            self._copier.join()
        return self._child.wait() if self._child else None

    def describe_end(self) -> str:
        """One line on how the program ended."""
        status = self.wait() or 0
        if status < 0:
            return f"{self.name} was ended by signal {-status}: see {self.log}"
        return f"{self.name} exited with status {status}: {self.last_line[:300]} (see {self.log})"

    def terminate(self) -> None:
        """Ask the program to stop, without waiting."""
        if self._child:
            self._child.send_signal(signal.SIGTERM)

    def stop(self, grace_seconds: float = GRACE_SECONDS) -> None:
        """Ask the program to stop, and kill it if it has not within the grace period."""
        self.terminate()
        self.kill(after_seconds=grace_seconds)

    def kill(self, after_seconds: float = 0) -> None:
        """Send SIGKILL unless the program ends by itself in time, and wait until it is gone."""
        if self._child:
            try:
                self._child.wait(after_seconds)
            except subprocess.TimeoutExpired:
                self._child.kill()
            self.wait()

    def restart(self) -> None:
        """Stop the program if it runs, start it on the same port and folder, and wait until it is ready."""
        self.stop()
        self.start()
        self.wait_ready()

    def __enter__(self) -> Self:
        try:
            self.restart()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _copy_to_log(self, output: IO[str]) -> None:
        log = RotatingFileHandler(self.log, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
        with output:
            for line in output:
                log.emit(logging.makeLogRecord({"msg": line.rstrip("\n")}))
                self.on_line(line.rstrip("\n"))
                # Java's stack frames say nothing of the cause.
                if line.strip() and not line.startswith("\t"):
                    self.last_line = line.strip()
                if self.ready_text and self.ready_text in line:
                    self._announced = True
        log.close()


def _end_group_after(child: subprocess.Popen[str], guard: subprocess.Popen[bytes]) -> None:
    """Once the child has ended, let the guard kill whatever the child started."""
    child.wait()
    guard.communicate()

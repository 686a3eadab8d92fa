"""Runs `tidemark` in a fork of a process that has loaded its libraries, which is most of what a start costs.

A fork is a real process, with its own environment, output, signals and exit status.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.reduction import DupFd

# Not NumPy, Arrow or Polars: they start threads, and a worker configures them before it loads them.
_PRELOADED = [
    *("aiohttp.web", "aiokafka", "confluent_kafka.admin", "fastapi", "httpx", "msgspec", "prometheus_client"),
    *("faust.app", "faust.tables", "faust.transport.drivers.aiokafka", "sqlglot", "uvicorn", "yaml"),
    *("pipeline.cli.main", "pipeline.cli.client", "rich.progress", "typer.rich_utils"),
    "pytest",  # Each fork imports its parent's main module again.
]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(_PRELOADED)


class Fork:
    """The part of `subprocess.Popen` that tests use. The streams are open files."""

    def __init__(self, arguments, environment, stdin, stdout, stderr):
        self.args = arguments
        streams = [_Descriptor(stream.fileno()) for stream in (stdin, stdout, stderr)]
        self._process = _CONTEXT.Process(target=_main, args=(arguments, environment, streams), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def run_fork(arguments, environment, stdin, timeout):
    """As `subprocess.run` does, with text through pipes."""
    (its_input, feed), (output, its_output), (errors, its_errors) = _pipe(), _pipe(), _pipe()
    with its_input, its_output, its_errors:
        fork = Fork(arguments, environment, its_input, its_output, its_errors)
    with output, errors, ThreadPoolExecutor(3) as threads:
        threads.submit(_write, feed, stdin or "")
        texts = threads.submit(output.read), threads.submit(errors.read)
        try:
            status = fork.wait(timeout)
        finally:
            fork.send_signal(signal.SIGKILL)
        return subprocess.CompletedProcess(arguments, status, *(text.result() for text in texts))


def _pipe():
    reading, writing = os.pipe()
    return os.fdopen(reading), os.fdopen(writing, "w")


def _write(file, text):
    with suppress(BrokenPipeError), file:
        file.write(text)


class _Descriptor:
    """Can be handed to a fork only while that is being started, which is when it is pickled."""

    def __init__(self, number):
        self._number = number

    def __reduce__(self):
        return _received, (DupFd(self._number),)


def _received(duplicate):
    return duplicate.detach()


class _WithoutPandas:
    """As in a production install. Only chDB brings pandas, and Arrow loads it if it can, which is slow."""

    @staticmethod
    def find_spec(name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _main(arguments, environment, streams):
    sys.stdin.close()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["tidemark", *arguments]
    sys.meta_path.insert(0, _WithoutPandas)
    from pipeline.cli.main import main

    main()

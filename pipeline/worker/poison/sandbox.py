"""A child process that decodes and decides messages as a worker would, and may die of it."""

import math
import multiprocessing
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Self

import numpy as np
import psutil
import pyarrow.compute as pc

from pipeline import flows
from pipeline.batch.admission import admit
from pipeline.batch.budget import Budget
from pipeline.batch.context import Context
from pipeline.batch.deciding import decide
from pipeline.batch.decoded_batch import Poison, decode_values, decoded_batch, poison_among, weights
from pipeline.batch.dry_run import dry_context, try_message, with_flow
from pipeline.batch.fetched import Fetched
from pipeline.batch.senders import senders_of
from pipeline.broker.registry import registered_writers
from pipeline.clock import now_ms
from pipeline.columns import as_numpy
from pipeline.control.log import ControlLog
from pipeline.errors import TidemarkError, Unavailable
from pipeline.logs import start_logging
from pipeline.messages.avro.decode import Registered
from pipeline.messages.values import record_of
from pipeline.settings import Settings
from pipeline.store.checkpoints import Checkpoint
from pipeline.store.clickhouse import Store
from pipeline.worker.slow_flows.backlog import FIRST_WEIGHT, with_kept_schemas
from pipeline.worker.slow_flows.offsets import decide_for_those_in_step

_MOST_BYTES = 1800 << 20
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Trial:
    fetched: Fetched
    poison: Mapping[int, Poison]
    position: Checkpoint
    org: str | None = None
    """Given for the backlog of an organisation that is behind. Its first portion is then tried."""


class Sandbox:
    """The process starts when it is first needed, and again after each death."""

    def __init__(self, settings: Settings, stopping: threading.Event) -> None:
        self._settings, self._stopping = settings, stopping
        self._child: tuple[BaseProcess, Connection] | None = None

    def failure(self, trial: Trial | None) -> str | None:
        """How the trial failed, if it did. None stands for an ordinary reading. An outage is raised."""
        process, pipe = self._child = self._child or self._start()
        with suppress(EOFError, OSError, psutil.Error):
            pipe.send(trial)
            while not pipe.poll(_POLL_SECONDS):
                if self._stopping.is_set():
                    raise Unavailable("the worker is stopping")
                if psutil.Process(process.pid).memory_info().rss > _MOST_BYTES:
                    self.close()
                    return f"it needed over {_MOST_BYTES >> 20:,} MiB of memory"
            answer: str | Unavailable | None = pipe.recv()
            if isinstance(answer, Unavailable):
                raise answer
            return answer
        self.close()
        return f"the process ended with status {process.exitcode}"

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> tuple[BaseProcess, Connection]:
        spawning = multiprocessing.get_context("spawn")  # A fork would copy locks that other threads hold.
        ours, theirs = spawning.Pipe()
        process = spawning.Process(target=_serve, args=(self._settings, theirs), daemon=True)
        process.start()
        theirs.close()
        return process, ours


def _serve(settings: Settings, pipe: Connection) -> None:
    start_logging(settings)
    store, registered = Store(settings), registered_writers(settings, threading.Event())
    control = ControlLog(settings, store)
    with suppress(EOFError, OSError, KeyboardInterrupt):  # The worker has gone.
        while True:
            trial = pipe.recv()
            try:
                _try(trial, dry_context(control.sync(), store), settings, registered)
            except TidemarkError as error:
                pipe.send(Unavailable(str(error)))
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # noqa: BLE001  A panic in Rust is no `Exception`.
                pipe.send(f"it raised {type(error).__name__}")  # Its text could quote a value.
            else:
                pipe.send(None)


def _try(trial: Trial | None, context: Context, settings: Settings, registered: Registered | None) -> None:
    if trial is None:
        records = [record_of(now_ms(), {"number": 1, "text": "a"})]
        message = {"org": "default", "device": "-", "kind": "telemetry", "records": records, "metadata": {}}
        try_message(with_flow(context, flows.parse(flows.DEFAULT_ROOT)), message)
        return
    fetched, poison, registered = trial.fetched, trial.poison, with_kept_schemas(registered, trial.position)
    if trial.org is not None:
        messages = decode_values(fetched, registered, poison).messages
        theirs = np.flatnonzero(as_numpy(pc.equal(messages["org"], trial.org)))
        rows = theirs[: np.searchsorted(np.cumsum(weights(messages)[theirs]), FIRST_WEIGHT) + 1]
        fetched, poison = fetched.take(rows), poison_among(poison, rows)
    batch = decoded_batch(fetched, registered, poison)
    arrived = admit(batch, senders_of(batch.messages, context.control.state), np.ones(len(batch), bool))
    if trial.org is not None:
        decide(arrived, context, Budget(arrived.senders, math.inf, math.inf), now_ms())
    else:
        points = dict.fromkeys(batch.partition[:1].tolist(), trial.position)
        decide_for_those_in_step(
            arrived, points, points, context, Budget(arrived.senders, settings.flow_seconds)
        )

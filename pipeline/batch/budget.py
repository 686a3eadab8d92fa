"""How much time and memory each organisation may take of a batch.

Limits on single messages and flows do not bound their product, so each stage asks here before it works.
"""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from pipeline.batch.senders import Senders
from pipeline.columns import Floats, Ints
from pipeline.flows import Pausable

T = TypeVar("T")

BATCH_BYTES = 64 << 20
"""Of records, values and texts."""
COPIES = 8
"""About how many times over a worker holds those bytes, while it decides and writes them."""


class OverBudget(Exception):
    """These organisations need more than the batch can give them. Nothing of it has been stored."""

    def __init__(self, orgs: list[str], resource: str) -> None:
        super().__init__(f"{', '.join(orgs)}, whose messages need more {resource}")
        self.orgs = orgs


class OverTime(OverBudget):
    def __init__(self, orgs: list[str]) -> None:
        super().__init__(orgs, "time")


class OverMemory(OverBudget):
    def __init__(self, orgs: list[str], fitting: int) -> None:
        super().__init__(orgs, "memory")
        self.fitting = fitting
        """How many of the batch's first messages would have fitted."""


@dataclass
class _Job:
    steps: Pausable[Any]
    rows: Ints
    """Those that the next step is for."""
    done: bool = False
    result: Any = None


class Budget:
    """Each organisation gets `seconds` in each attempt at a batch, and all of them share `size_bytes`."""

    def __init__(self, senders: Senders, seconds: float, size_bytes: float = BATCH_BYTES) -> None:
        self.attempts, self.held_bytes = 0, 0.0
        self._orgs, self._org_of_message = senders.orgs, senders.org[senders.of_message]
        self._seconds, self._size_bytes = seconds, size_bytes
        self._spent = np.zeros(len(self._orgs))
        self._held: list[tuple[Ints, Floats]] = []
        self._jobs: dict[Hashable, _Job] = {}
        self._earlier_jobs: dict[Hashable, _Job] = {}

    def begin_attempt(self) -> None:
        """Time and memory count from nothing. A job that is asked for again goes on where it stopped."""
        self.attempts, self.held_bytes, self._held = self.attempts + 1, 0.0, []
        self._spent[:] = 0
        self._earlier_jobs, self._jobs = self._jobs or self._earlier_jobs, {}

    def reserve(self, message: Ints, size_bytes: Floats) -> None:
        """Memory that these messages are about to need. Past the limit, the largest organisations must go."""
        self._held.append((message, size_bytes))
        self.held_bytes += float(size_bytes.sum())
        if self.held_bytes <= self._size_bytes:
            return
        by_message = np.sum([np.bincount(*each, len(self._org_of_message)) for each in self._held], axis=0)
        by_org = np.bincount(self._org_of_message, by_message)
        smallest_first = np.argsort(by_org, kind="stable")
        too_large = smallest_first[np.cumsum(by_org[smallest_first]) > self._size_bytes]
        fitting = np.count_nonzero(np.cumsum(by_message) <= self._size_bytes)
        raise OverMemory(self._named(too_large if len(too_large) else smallest_first[-1:]), int(fitting))

    @contextmanager
    def step(self, org: Ints) -> Iterator[None]:
        """Short work, whose time is shared by these entries of `Senders.orgs`. They may repeat."""
        share = np.bincount(org, minlength=len(self._orgs)) / max(len(org), 1)
        if len(late := np.flatnonzero((share > 0) & (self._spent > self._seconds))):
            raise OverTime(self._named(late))
        started = time.monotonic()
        yield
        self._spent += share * (time.monotonic() - started)

    def run(self, name: Hashable, steps: Pausable[T], org: Ints) -> T:
        """Long work, a step at a time. `name` must differ whenever its input does."""
        job = self._jobs.get(name) or self._earlier_jobs.pop(name, None) or _Job(steps, np.arange(len(org)))
        self._jobs[name] = job
        while not job.done:
            with self.step(org[job.rows] if len(job.rows) else org):
                try:
                    job.rows = next(job.steps)
                except StopIteration as end:
                    job.done, job.result = True, end.value
        result: T = job.result
        return result

    def _named(self, orgs: Ints) -> list[str]:
        return [self._orgs[at] for at in orgs.tolist()]

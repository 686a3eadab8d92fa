"""How long each organisation's flows may keep the others waiting."""

import time
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from pipeline import flows
from pipeline.columns import Ints
from pipeline.flows import FlowInput, FlowOutput, Pausable


def parsed(source: str) -> flows.Flow:
    return flows.finished(flows.load(source))


class Overrun(Exception):
    """These organisations have had their time, and their flows are not done."""

    def __init__(self, orgs: list[str]) -> None:
        super().__init__(", ".join(orgs))
        self.orgs = orgs


@dataclass
class _Run:
    steps: Pausable[FlowOutput]
    rows: Ints
    """Those that the next step is for."""
    output: FlowOutput | None = None


class Pace:
    """For the messages of one inbox. What an overrun leaves undone goes on in the next turn."""

    def __init__(self, orgs: list[str], seconds: float) -> None:
        self.turns = 1
        self._orgs, self._seconds = orgs, seconds
        self._spent = np.zeros(len(orgs))
        self._runs: dict[Hashable, _Run] = {}

    def next_turn(self) -> None:
        self.turns += 1
        self._spent[:] = 0

    def run(self, source: str, batch: FlowInput, org: Ints) -> FlowOutput:
        """`org` gives each record's organisation. A step's time is shared by the records that it is for."""
        fresh = _Run(flows.start(parsed(source), batch), np.arange(len(org)))
        run = self._runs.setdefault((source, *_inputs(batch)), fresh)
        while run.output is None:
            share = np.bincount(org[run.rows], minlength=len(self._orgs)) / max(len(run.rows), 1)
            if len(late := np.flatnonzero((share > 0) & (self._spent > self._seconds))):
                raise Overrun([self._orgs[at] for at in late.tolist()])
            started = time.monotonic()
            try:
                run.rows = next(run.steps)
            except StopIteration as end:
                run.output = end.value
            self._spent += share * (time.monotonic() - started)
        return run.output


def _inputs(batch: FlowInput) -> list[Hashable]:
    """All that a deletion, a plan or the clock could change between turns. Then a run starts again."""
    arrays = [batch.records.message, batch.records.index, batch.storable, *batch.capped.values()]
    arrays += [latest.ts for latest in batch.latest.values()]
    return [*batch.capped, *(array.tobytes() for array in arrays)]

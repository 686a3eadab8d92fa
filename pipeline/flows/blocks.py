"""The blocks of a flow. Each takes the records that reach it, and gives those that go on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Ints, Mask, as_numpy
from pipeline.flows.batch import Saved
from pipeline.flows.expressions import Program
from pipeline.flows.flatten import flatten
from pipeline.flows.keys import Globs
from pipeline.flows.pausing import Pausable
from pipeline.flows.work import Work
from pipeline.messages.limits import MAX_VALUE_BYTES
from pipeline.messages.points import Points

_BLOCK_BYTES = 2 << 10


@dataclass(frozen=True)
class Block:
    name: str
    path: str
    line: int

    @property
    def place(self) -> str:
        return f"line {self.line}, {self.path}"

    @property
    def compiled_bytes(self) -> int:
        programs = (each for each in vars(self).values() if isinstance(each, Program))
        return _BLOCK_BYTES + sum(program.compiled_bytes for program in programs)

    def apply(self, work: Work, active: Mask) -> Mask:
        raise NotImplementedError

    def run(self, work: Work, active: Mask) -> Pausable[Mask]:
        """A block that can take long overrides this. The others override `apply`, which is one step."""
        yield from ()
        return self.apply(work, active)


Steps: TypeAlias = tuple[Block, ...]
Observer: TypeAlias = Callable[[Block, Work, Mask, Mask], None]
"""Called after each block, with the records that reached it and those that it passed."""


class SaveTelemetry(Block):
    def apply(self, work: Work, active: Mask) -> Mask:
        work.saved_as[active] = Saved.TELEMETRY
        return np.zeros_like(active)


class SaveAttributes(Block):
    def apply(self, work: Work, active: Mask) -> Mask:
        work.saved_as[active] = Saved.ATTRIBUTES
        return np.zeros_like(active)


@dataclass(frozen=True)
class ReadLatest(Block):
    """It has no work to do: its names are bound to keys when the flow is compiled."""

    keys: Mapping[str, str]

    def apply(self, work: Work, active: Mask) -> Mask:
        return active


@dataclass(frozen=True)
class Unreadable(Block):
    """It stands for the whole of a saved flow that cannot be compiled."""

    fault: str

    def apply(self, work: Work, active: Mask) -> Mask:
        work.fail(np.flatnonzero(active), self.fault)
        return active


class Flatten(Block):
    def run(self, work: Work, active: Mask) -> Pausable[Mask]:
        yield from flatten(work, active, self.place)
        return active


@dataclass(frozen=True)
class Filter(Block):
    condition: Program
    verdicts: tuple[bool, ...]
    """What the condition can come to."""

    def run(self, work: Work, active: Mask) -> Pausable[Mask]:
        rows, results = yield from work.evaluate(self.condition, active, self.place)
        passed = np.zeros_like(active)
        passed[rows] = results.holds()
        return passed


@dataclass(frozen=True)
class If(Filter):
    """It passes records to `then`. The others go to `otherwise`."""

    then: Steps
    otherwise: Steps


@dataclass(frozen=True)
class Select(Block):
    globs: Globs
    keep: bool

    def run(self, work: Work, active: Mask) -> Pausable[Mask]:
        matching = yield from work.keys.matching(self.globs, work.rows[active])
        work.remove(active, lambda points: matching[points.key] != self.keep)
        return active


@dataclass(frozen=True)
class Set(Block):
    keys: tuple[str, ...]
    program: Program

    def run(self, work: Work, active: Mask) -> Pausable[Mask]:
        rows, results = yield from work.evaluate(self.program, active, self.place)
        codes = work.keys.codes(self.keys)
        batch_rows = work.rows[rows]
        work.skipped[rows] += len(codes)
        numbers: list[Points] = []
        others: list[Points] = []
        for output, code in enumerate(codes):
            yield batch_rows
            for parts, values in ((numbers, results.numbers(output)), (others, results.others(output))):
                for found, value, too_large in values:
                    parts.append(Points(rows[found], np.full(len(found), code), value))
                    work.skipped[rows[found]] -= 1
                    detail = f"key {self.keys[output]!r} would have a value over {MAX_VALUE_BYTES >> 10} KiB"
                    work.fail(rows[too_large], f"{self.place}: {detail}")
        yield batch_rows
        is_set = np.zeros(len(work.keys), bool)
        is_set[codes] = True
        work.remove(active, lambda points: is_set[points.key])
        work.add(numbers, others, self.place)
        return active


@dataclass(frozen=True)
class Rename(Block):
    names: Mapping[str, str]

    def run(self, work: Work, active: Mask) -> Pausable[Mask]:
        old, new = work.keys.codes(self.names), work.keys.codes(self.names.values())
        target = np.full(len(work.keys), -1)
        target[old] = new
        is_new = np.zeros(len(work.keys), bool)
        is_new[new] = True

        def renamed(points: Points) -> Mask:
            return (target[points.key] >= 0) & active[points.record]

        def pairs(points: Points, chosen: Mask, key: Ints) -> Ints:
            return work.pairs(points.record[chosen], key[chosen])

        claimed = np.concatenate([pairs(p, renamed(p), target[p.key]) for p in (work.numbers, work.others)])
        yield from work.fail_repeated(claimed, self.place)
        yield work.rows[active]

        def replaced(points: Points) -> Mask:
            exposed = is_new[points.key] & (target[points.key] < 0)
            if exposed.any():
                exposed[exposed] = as_numpy(pc.is_in(pairs(points, exposed, points.key), pa.array(claimed)))
            return exposed

        work.remove(active, replaced)
        work.numbers, work.others = (
            Points(p.record, np.where(renamed(p), target[p.key], p.key), p.value)
            for p in (work.numbers, work.others)
        )
        return active


def every_block(steps: Steps) -> Iterator[Block]:
    """In the order of the source."""
    for block in steps:
        yield block
        if isinstance(block, If):
            yield from every_block(block.then + block.otherwise)


def run_steps(steps: Steps, work: Work, active: Mask, observer: Observer | None = None) -> Pausable[Mask]:
    """Gives the records that come out at the end: not saved, filtered out or failed."""
    for block in steps:
        if not len(rows := np.flatnonzero(active)):
            break
        yield work.rows[rows]
        passed = (yield from block.run(work, active)) & ~work.failed
        if observer:
            observer(block, work, active, passed)
        if isinstance(block, If):
            rest = active & ~passed & ~work.failed
            passed = yield from run_steps(block.then, work, passed, observer)
            passed = passed | (yield from run_steps(block.otherwise, work, rest, observer))
        active = passed
    return active

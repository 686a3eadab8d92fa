"""A flow's test run: the engine itself, watched block by block."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow.compute as pc

from pipeline.columns import Mask, as_numpy
from pipeline.errors import Refused
from pipeline.flows.batch import FlowInput, Saved
from pipeline.flows.blocks import Block, If, ReadLatest
from pipeline.flows.engine import start
from pipeline.flows.flow import Flow
from pipeline.flows.limits import MAX_TRACE_BYTES, MAX_TRACE_SECONDS
from pipeline.flows.pausing import Pausable
from pipeline.flows.work import Seen, Work
from pipeline.messages.limits import MAX_EXACT_INTEGER
from pipeline.messages.records import Records

T = TypeVar("T")

_ADVICE = "try fewer records, a smaller payload or a part of the flow"


class Deadline:
    """The time that a test run has, from now."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._end = clock, clock() + MAX_TRACE_SECONDS

    def check(self) -> None:
        if self._clock() > self._end:
            raise Refused(f"the test run takes over {MAX_TRACE_SECONDS} seconds: {_ADVICE}")

    def finish(self, work: Pausable[T]) -> T:
        try:
            while True:
                next(work)
                self.check()
        except StopIteration as end:
            result: T = end.value
            return result


class Tracer:
    """Notes what each block makes of each record. Give `observe` to `start`, and run that with `finish`.

    Both raise `Refused` once the traces are too large or the run has taken too long.
    """

    def __init__(self, batch: FlowInput, clock: Callable[[], float] = time.monotonic) -> None:
        records = batch.records
        self._deadline = Deadline(clock)
        self._size_bytes = 0
        devices = batch.messages["device"].take(records.message).to_pylist()
        self.records: list[dict[str, Any]] = [
            {
                "device": device,
                "ts": ts,
                "input": values,
                "steps": [],
                "saved_as": None,
                "values": None,
                "error": None,
            }
            for device, ts, values in zip(devices, records.ts.tolist(), self._values(records), strict=True)
        ]
        """For each record, as plain data: what each block made of it, and what would be saved.

        `saved_as` is "telemetry", "attributes" or None, and `values` is None unless the record is saved. A
        step has `block`, `path`, `line`, `values` and `outcome`: "passed", "filtered", "then", "else",
        "saved" or "failed". That of a `latest` block also has `latest`: for each name that an expression
        reads, `ts` and `value`, or None.
        """

    def observe(self, block: Block, work: Work, reached: Mask, passed: Mask) -> None:
        self._deadline.check()
        rows = np.flatnonzero(reached)
        for row, values in zip(rows.tolist(), self._values(work.records().take(rows)), strict=True):
            trace = self.records[work.rows[row]]
            step = {"block": block.name, "path": block.path, "line": block.line, "values": values}
            if work.failed[row]:
                step.update(outcome="failed", values=None)
                trace["error"] = work.details[row]
            elif work.saved_as[row]:
                step["outcome"] = "saved"
                trace.update(saved_as=Saved(work.saved_as[row]).name.lower(), values=values)
                self._count(len(msgspec.json.encode(values)))
            elif isinstance(block, If):
                step["outcome"] = "then" if passed[row] else "else"
            else:
                step["outcome"] = "passed" if passed[row] else "filtered"
            if isinstance(block, ReadLatest):
                read = {name: work.latest[key] for name, key in block.keys.items() if key in work.latest}
                step["latest"] = {name: self._latest(seen, row) for name, seen in read.items()}
            self._count(len(msgspec.json.encode(step | {"values": None})))
            trace["steps"].append(step)

    def finish(self, work: Pausable[T]) -> T:
        """Run the work to its end. The time is checked at every step, also where no block is observed."""
        return self._deadline.finish(work)

    def _count(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        if self._size_bytes > MAX_TRACE_BYTES:
            raise Refused(f"the answer to the test run would be over {MAX_TRACE_BYTES >> 20} MiB: {_ADVICE}")

    def _values(self, records: Records) -> list[dict[str, Any]]:
        """They are counted before they are made."""
        names = as_numpy(pc.binary_length(records.keys)) + len('"":,')
        self._count(int(names[records.numbers.key].sum() + names[records.others.key].sum()))
        self._count(int(as_numpy(pc.binary_length(records.others.value)).sum()))
        values: list[dict[str, Any]] = [{} for _ in range(len(records))]
        for points, decode in ((records.numbers, _plain), (records.others, msgspec.json.decode)):
            keys = records.keys.take(points.key).to_pylist()
            for row, key, value in zip(points.record.tolist(), keys, points.value.to_pylist(), strict=True):
                values[row][key] = decode(value)
        self._count(len(msgspec.json.encode(records.numbers.value.to_pylist())))
        return [dict(sorted(each.items())) for each in values]

    def _latest(self, seen: Seen, row: int) -> dict[str, Any] | None:
        if seen.ts[row] < 0:
            return None
        json = seen.json[row]
        value = _plain(float(seen.number[row])) if json is None else msgspec.json.decode(json)
        return {"ts": int(seen.ts[row]), "value": value}


def trace(flow: Flow, batch: FlowInput) -> list[dict[str, Any]]:
    """`Tracer.records` after a whole run. For small batches."""
    tracer = Tracer(batch)
    tracer.finish(start(flow, batch, tracer.observe))
    return tracer.records


def _plain(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) <= MAX_EXACT_INTEGER else number

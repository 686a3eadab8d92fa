"""Run a flow on a slice of records at a time, so that no block needs much time or memory at once."""

from collections.abc import Mapping

import numpy as np

from pipeline.columns import Floats, Ints
from pipeline.flows.batch import FlowInput
from pipeline.flows.blocks import Filter, Flatten, Observer, Rename, Select, Set, every_block, run_steps
from pipeline.flows.flow import Flow
from pipeline.flows.growth import POINT_BYTES, growth_bytes
from pipeline.flows.pausing import Pausable, pieces
from pipeline.flows.work import Context, Seen, Work, text_bytes
from pipeline.messages.records import Records

_SLICE_BYTES = 20 << 20
_SLICE_RECORDS, _SLICE_RECORDS_WITH_FLATTEN = 1 << 17, 1 << 15
_READ_BYTES = 8  # What each name that a block reads adds to a record's weight.
_WEIGHING_A_STEP = 4 << 20  # Bytes of text, plus one for each record and each name that is read or set.


class Slices:
    def __init__(self, flow: Flow, batch: FlowInput) -> None:
        self._steps, self._batch = flow.steps, batch
        blocks = list(every_block(flow.steps))
        self._changes_points = any(isinstance(block, Set | Rename | Select | Flatten) for block in blocks)
        sorts_keys = any(isinstance(block, Rename | Flatten) for block in blocks)
        self._point_bytes = POINT_BYTES if sorts_keys else POINT_BYTES // 2  # The others take less time.
        flattens = any(isinstance(block, Flatten) for block in blocks)
        self._least_weight = _SLICE_BYTES / (_SLICE_RECORDS_WITH_FLATTEN if flattens else _SLICE_RECORDS)
        programs = [block.condition for block in blocks if isinstance(block, Filter)]
        programs += [block.program for block in blocks if isinstance(block, Set)]
        self._read_bytes = _READ_BYTES * max((len(program.slots) for program in programs), default=0)
        self._names = 1 + sum(len(program.slots) + len(program.outputs) for program in programs)
        self._context = Context(batch, flow.named_keys)
        self._weights: Floats | None = None

    def as_sent(self) -> Work:
        return Work(self._context, self._batch.records, np.arange(len(self._batch.records)), {})

    def run(
        self, records: Records, rows: Ints, latest: Mapping[str, Seen], observer: Observer | None = None
    ) -> Pausable[Work]:
        """`rows` gives the place of each of `records` in the batch."""
        if self._weights is None:
            everything = np.arange(len(self._batch.records))
            self._weights = yield from self._weighed(
                self._batch.records, everything, np.zeros(len(everything))
            )
        weights = self._weights[rows]
        if any(seen.json_bytes.any() for seen in latest.values()):
            seen_bytes = (
                np.stack([seen.json_bytes for seen in latest.values()]).sum(axis=0).astype(np.float64)
            )
            weights = seen_bytes + (yield from self._weighed(records, rows, seen_bytes))

        whole, done = Work(self._context, records, rows, latest), []
        for part in pieces(weights, _SLICE_BYTES):
            work = whole.between(part)
            yield from run_steps(self._steps, work, np.ones(work.size, bool), observer)
            if work is whole:
                return whole
            done.append(work)
        if done:
            yield from whole.gather(done, with_points=self._changes_points)
        return whole

    def _weighed(self, records: Records, rows: Ints, latest_bytes: Floats) -> Pausable[Floats]:
        """The bytes that each record may come to."""
        weights: Floats = np.full(len(records), float(self._read_bytes))
        if self._changes_points:
            text = text_bytes(records)
            weights += self._point_bytes * records.counts() + text
            for part in pieces(text + self._names, _WEIGHING_A_STEP):
                yield rows[part]
                some = records if len(rows[part]) == len(rows) else records.between(part.start, part.stop)
                weights[part] += growth_bytes(self._steps, some, self._batch.messages, latest_bytes[part])
        return np.maximum(weights, self._least_weight)

"""One pass of some records through a flow.

No block moves a record. Each is given a mask of those that reach it and changes only their points, so a
record that has been saved stays as it was, and a flow that changes nothing copies nothing.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.columns import Floats, Ints, Mask, as_numpy, encoded, offsets_of, run_starts
from pipeline.flows.batch import FlowInput
from pipeline.flows.expressions import Cells, Origin, Pool, Program, Results, Slot
from pipeline.flows.keys import Keys
from pipeline.flows.limits import TEXT_ALLOWANCE_BYTES, TEXT_ALLOWANCE_FACTOR
from pipeline.flows.pausing import Pausable
from pipeline.flows.suggestions import shortened
from pipeline.messages.limits import MAX_KEYS
from pipeline.messages.points import Points
from pipeline.messages.records import Records


class Seen(NamedTuple):
    """A key's latest value as each record finds it."""

    ts: Ints
    number: Floats
    json: NDArray[np.object_]
    json_bytes: Ints


class Context:
    """What all passes over one batch share."""

    def __init__(self, batch: FlowInput, named_keys: Collection[str]) -> None:
        self.keys = Keys(batch.records.keys, named_keys)
        self._messages = batch.messages
        self._used = np.zeros(len(batch.messages), bool)  # The others are those of other flows.
        self._used[batch.records.message] = True
        self._pools: dict[Slot, tuple[Ints, Pool]] = {}

    def cells(self, slot: Slot, message: Ints) -> Cells:
        """A field or a piece of metadata of these messages."""
        if slot not in self._pools:
            if slot.origin is Origin.METADATA:
                texts = pc.map_lookup(
                    self._messages["metadata"].filter(self._used), pa.scalar(slot.name), "last"
                )
            else:
                texts = self._messages[slot.name].filter(self._used)
            coded = texts.cast(pa.string()).dictionary_encode()
            place: Ints = np.full(len(self._used), -1, np.int32)
            place[self._used] = as_numpy(coded.indices.fill_null(-1))
            self._pools[slot] = place, Pool.of_texts(coded.dictionary)
        place, pool = self._pools[slot]
        return Cells(np.full(len(message), np.nan), place[message], pool)


class Work:
    def __init__(self, context: Context, records: Records, rows: Ints, latest: Mapping[str, Seen]) -> None:
        self.rows = rows
        """Each record's row in the batch."""
        self.size = len(records)
        self.keys = context.keys
        self.numbers, self.others = records.numbers, records.others
        self.saved_as = np.zeros(self.size, np.int8)
        self.skipped = np.zeros(self.size, np.int32)
        self.failed = np.zeros(self.size, bool)
        self.latest = latest
        self._context, self._sent = context, records

    @cached_property
    def details(self) -> NDArray[np.object_]:
        """Why each failed record failed."""
        return np.empty(self.size, object)

    def fail(self, rows: Ints, details: Any) -> None:
        """`details` is one text, or one a row. A record keeps its first failure."""
        if len(rows):
            first = ~self.failed[rows]
            self.details[rows[first]] = np.broadcast_to(np.array(details, object), len(rows))[first]
            self.failed[rows] = True

    def fail_keys(self, rows: Ints, keys: Ints, place: str, problem: str) -> Pausable[None]:
        """Fail each row for its key. Of several keys, the first in the order of bytes is blamed."""
        yield self.rows
        named = pa.table({"row": rows, "name": self.keys.names.take(keys)})
        blamed = named.group_by("row", use_threads=False).aggregate([("name", "min")])
        which, names = encoded(blamed["name_min"].combine_chunks())
        yield self.rows
        details = [f"{place}: key {shortened(name)!r} {problem}" for name in names.to_pylist()]
        self.fail(as_numpy(blamed["row"].combine_chunks()), np.array(details, object)[which])

    def fail_repeated(self, pairs: Ints, place: str) -> Pausable[None]:
        """Fail the records with a key that stands twice in `pairs`."""
        pairs = np.sort(pairs)
        if len(repeated := pairs[~run_starts(pairs)]):
            rows, keys = np.divmod(repeated, len(self.keys))
            yield from self.fail_keys(rows, keys, place, "would stand twice in the record")

    def fail_crowded(self, key_counts: Ints, place: str) -> None:
        self.fail(
            np.flatnonzero(key_counts > MAX_KEYS), f"{place}: the record would have over {MAX_KEYS:,} keys"
        )

    def pairs(self, record: Ints, key: Ints) -> Ints:
        """One number for each record and key. It holds until a key is added."""
        return record.astype(np.int64) * len(self.keys) + key

    def evaluate(self, program: Program, active: Mask, place: str) -> Pausable[tuple[Ints, Results]]:
        """The rows that were evaluated, and their results. Some of them may have failed."""
        rows = np.flatnonzero(active)
        batch_rows = self.rows if len(rows) == self.size else self.rows[rows]
        cells: list[Cells] = []
        for slot in program.slots:
            if cells:
                yield batch_rows
            cells.append(self._cells(slot, rows))
        if program.text_work:
            self._allowance[rows] -= program.text_bytes(len(rows), cells)
            if not (within := self._allowance[rows] >= 0).all():
                self.fail(rows[~within], f"{place}: the flow handles too much text for a record of this size")
                rows, batch_rows = rows[within], batch_rows[within]
                cells = [column.filter(within) for column in cells]
        results = yield from program.evaluate(batch_rows, cells)
        self.fail(rows[results.failed], results.details)
        return rows, results

    def remove(self, active: Mask, chosen: Callable[[Points], Mask]) -> None:
        """Take the chosen points out of the active records."""
        self.numbers, self.others = (
            points.filter(~(chosen(points) & active[points.record])) for points in (self.numbers, self.others)
        )

    def add(self, numbers: list[Points], others: list[Points], place: str) -> None:
        self.numbers = Points.merged([self.numbers, *numbers])
        self.others = Points.merged([self.others, *others])
        self.fail_crowded(self.numbers.counts(self.size) + self.others.counts(self.size), place)

    def pivot(self, key: str) -> tuple[Floats, Points]:
        """A key's number in each record (else NaN), and its other values."""
        (code,) = self.keys.codes([key])
        number = np.full(self.size, np.nan)
        found = np.flatnonzero(self.numbers.key == code)
        number[self.numbers.record[found]] = as_numpy(self.numbers.value)[found]
        return number, self.others.filter(self.others.key == code)

    def records(self) -> Records:
        return replace(self._sent, keys=self.keys.names, numbers=self.numbers, others=self.others)

    def between(self, part: slice) -> "Work":
        """A pass of its own for some of the records, before any block has run."""
        if part.stop - part.start == self.size:
            return self
        latest = {key: Seen._make(column[part] for column in seen) for key, seen in self.latest.items()}
        return Work(self._context, self._sent.between(part.start, part.stop), self.rows[part], latest)

    def gather(self, parts: Sequence["Work"], *, with_points: bool) -> Pausable[None]:
        """Take the results of the passes that `between` gave, which cover all the records in order."""
        starts = offsets_of(np.array([part.size for part in parts]))
        for start, part in zip(starts.tolist(), parts, strict=False):
            yield part.rows
            self.saved_as[start : start + part.size] = part.saved_as
            self.skipped[start : start + part.size] = part.skipped
            if len(failed := np.flatnonzero(part.failed)):
                self.fail(start + failed, part.details[failed])
        if with_points:
            self.numbers = yield from _joined([part.numbers for part in parts], starts, self.rows)
            self.others = yield from _joined([part.others for part in parts], starts, self.rows)

    def _cells(self, slot: Slot, rows: Ints) -> Cells:
        match slot:
            case Origin.KEY, key:
                number, others = self.pivot(key)
                place = np.full(self.size, -1)
                place[others.record] = np.arange(len(others))
                return Cells(number[rows], place[rows], Pool.of_json(others.value))
            case Origin.LATEST, key:
                return Cells.of_objects(self.latest[key].number[rows], self.latest[key].json[rows])
            case Origin.LATEST_TS, key:
                ts = self.latest[key].ts[rows]
                return Cells.of_numbers(np.where(ts < 0, np.nan, ts))
            case Origin.MSG, "ts":
                return Cells.of_numbers(self._sent.ts[rows].astype(np.float64))
            case _:
                return self._context.cells(slot, self._sent.message[rows])

    @cached_property
    def _allowance(self) -> Floats:
        return text_allowance(self._sent)


def _joined(parts: Sequence[Points], starts: Ints, rows: Ints) -> Pausable[Points]:
    offsets = offsets_of(np.array(list(map(len, parts))))
    record, key = np.empty(offsets[-1], np.int64), np.empty(offsets[-1], np.int64)
    for at, part in enumerate(parts):
        yield rows[starts[at] : starts[at + 1]]
        record[offsets[at] : offsets[at + 1]] = part.record + starts[at]
        key[offsets[at] : offsets[at + 1]] = part.key
    yield rows
    return Points(record, key, pa.concat_arrays([part.value for part in parts]))


def text_allowance(records: Records) -> Floats:
    """The bytes of text that a flow may search, build and copy for each record."""
    return TEXT_ALLOWANCE_BYTES + TEXT_ALLOWANCE_FACTOR * text_bytes(records)


def text_bytes(records: Records) -> Floats:
    """The size of each record's values that are not numbers."""
    sizes = as_numpy(pc.binary_length(records.others.value))
    return np.bincount(records.others.record, sizes, len(records)).astype(np.float64)

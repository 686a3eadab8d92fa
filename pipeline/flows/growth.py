"""The most that a flow can add to each record, worked out without running it.

A point counts as 16 bytes. A value that is not a number also counts its JSON text and its key's name, since
the store repeats the name with each such value. What a flow removes is not subtracted.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import Floats, as_numpy, offsets_of
from pipeline.flows.blocks import Block, Flatten, Rename, Set, Steps, every_block
from pipeline.flows.expressions import Origin, Slot
from pipeline.flows.expressions.program import MAX_ESCAPED_BYTES
from pipeline.flows.work import text_allowance
from pipeline.messages.limits import MAX_NAME_BYTES, MAX_VALUE_BYTES
from pipeline.messages.records import Records

POINT_BYTES = 16
_WORD_BYTES = len("false")  # A boolean, or the quotes round a text.
_SMALLEST_MEMBER = len('"":0,')
_SHORT_NAME = 24
_LONG_NAME = f'\\\\|[^\\x00-\\x7f]|"[^"]{{{_SHORT_NAME},}}"\\s*:'


def growth_bytes(
    steps: Steps,
    records: Records,
    messages: pa.RecordBatch,
    latest_bytes: Floats | int,
) -> Floats:
    """Both lists of an `if` are counted, as if a record could take both."""
    growth = _grown(steps, records, messages, latest_bytes)
    return growth.total() if growth else np.zeros(len(records))


def largest_latest_bytes(steps: Steps, records: Records, messages: pa.RecordBatch, stored_bytes: int) -> int:
    """The longest text that a record can find as a latest value: a stored one, or one saved before it.

    A flow that lengthens texts can feed its own result back, without end.
    """
    programs = [block.program for block in every_block(steps) if isinstance(block, Set)]
    copies = any(
        at is not None and program.slots[at].origin is Origin.LATEST and not output.is_number
        for program in programs
        for output in program.outputs
        for at in output.size
    )
    if not copies or any(program.lengthens for program in programs):
        return MAX_VALUE_BYTES
    growth = _grown(steps, records, messages, 0)
    return max(stored_bytes, int(growth.largest.max())) if growth else stored_bytes


def _grown(
    steps: Steps, records: Records, messages: pa.RecordBatch, latest_bytes: Floats | int
) -> "_Growth | None":
    blocks = [block for block in every_block(steps) if isinstance(block, Set | Rename | Flatten)]
    if not blocks or not len(records):
        return None
    growth = _Growth(records, blocks, messages, latest_bytes)
    for block in blocks:
        growth.add(block)
    return growth


class _Growth:
    def __init__(
        self,
        records: Records,
        blocks: Collection[Block],
        messages: pa.RecordBatch,
        latest_bytes: Floats | int,
    ) -> None:
        self._records, self._messages, self._latest_bytes = records, messages, latest_bytes
        self._allowance = text_allowance(records)
        self._sizes = as_numpy(pc.binary_length(records.others.value))
        self._has_text = records.others.counts(len(records)) > 0
        self._points = np.zeros(len(records))
        self._text = np.zeros(len(records))
        self._text_per_allowance = 0.0
        self._copied_json = np.zeros(len(records))
        """JSON that `set` may have added since the last `flatten`."""
        self._flattened = False
        new_names = (name for block in blocks if isinstance(block, Rename) for name in block.names.values())
        self._longest_new_name = max((len(name.encode()) for name in new_names), default=0)

        # The largest value that an expression can read from the record.
        readable = np.ones(len(records.keys), bool)
        if all(isinstance(block, Set) for block in blocks):
            read = [slot.name for block in blocks if isinstance(block, Set) for slot in block.program.slots]
            readable = as_numpy(pc.is_in(records.keys, pa.array(read, records.keys.type)))
        chosen = readable[records.others.key]
        self.largest = np.zeros(len(records))
        np.maximum.at(self.largest, records.others.record[chosen], self._sizes[chosen].astype(np.float64))

    def add(self, block: Block) -> None:
        match block:
            case Set():
                self._set(block)
            case Rename():
                longer = (len(new.encode()) - len(old.encode()) for old, new in block.names.items())
                self._points += self._has_text * sum(max(each, 0) for each in longer)
            case Flatten():
                self._flatten()

    def total(self) -> Floats:
        return self._points + np.minimum(self._text, self._text_per_allowance * self._allowance)

    def _set(self, block: Set) -> None:
        self._points += POINT_BYTES * len(block.keys)
        largest = self.largest
        for key, output in zip(block.keys, block.program.outputs, strict=True):
            if output.is_number:
                continue
            read = np.zeros(len(largest))
            for at, factor in output.size.items():
                if at is not None:
                    read += factor * self._size_of(block.program.slots[at])
            fixed = output.size.get(None, 0)
            size = np.minimum(read + fixed, self._allowance) * output.expansion
            escaping = np.where(read > 0, MAX_ESCAPED_BYTES, output.escaping)
            self._text += size * escaping
            self._text_per_allowance = max(self._text_per_allowance, output.expansion * escaping.max())
            self._points += len(key.encode()) + _WORD_BYTES
            self._has_text[:] = True
            largest = np.maximum(largest, np.clip(size, _WORD_BYTES, MAX_VALUE_BYTES))
            if output.may_be_object:
                self._copied_json += size
        self.largest = largest

    def _size_of(self, slot: Slot) -> Floats | int:
        match slot.origin:
            case Origin.KEY:
                return self.largest
            case Origin.LATEST:
                return self._latest_bytes
            case Origin.MSG:
                return as_numpy(
                    pc.binary_length(self._messages[slot.name].take(self._records.message).cast(pa.string()))
                )
            case Origin.METADATA:
                metadata = self._messages["metadata"]
                before = offsets_of(as_numpy(pc.binary_length(metadata.items)))
                return np.asarray(
                    np.diff(before[as_numpy(metadata.offsets)])[self._records.message], np.float64
                )
        return 0  # A timestamp.

    def _flatten(self) -> None:
        """A new key's name is counted for a number too, since it may be one that no other record has."""
        leaves = np.minimum(self._copied_json, self._allowance) / _SMALLEST_MEMBER
        self._points += leaves * (POINT_BYTES + MAX_NAME_BYTES)
        self._copied_json[:] = 0
        if self._flattened:  # An object that the record came with is taken apart only once.
            return
        self._flattened = True
        records = self._records
        is_object = as_numpy(pc.starts_with(records.others.value, "{"))
        objects = records.others.filter(is_object)
        members, depth = (as_numpy(pc.count_substring(objects.value, sign)) for sign in ":{")
        has_long_name = as_numpy(pc.match_substring_regex(objects.value, _LONG_NAME))
        path = np.minimum(self._sizes[is_object], np.where(has_long_name, np.inf, depth * _SHORT_NAME))
        parent = np.maximum(as_numpy(pc.binary_length(records.keys))[objects.key], self._longest_new_name)
        name = np.minimum(parent + path, MAX_NAME_BYTES)
        self._points += np.bincount(objects.record, members * (POINT_BYTES + name), len(records))

"""A fetch's messages, decoded and validated. This needs no state, so it runs ahead of the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.batch.fetched import Fetched, Slice, unpack
from pipeline.columns import Floats, Ints, as_numpy, offsets_of
from pipeline.messages.avro.decode import Registered, decode
from pipeline.messages.avro.writers import Writer
from pipeline.messages.limits import Reason
from pipeline.messages.refusals import WHOLE_MESSAGE, Refusal
from pipeline.messages.validate import Validated, validate

# Validation takes time and memory by records and values, of which the same bytes can hold few or millions.
# The unit is one number. A full batch of messages with nine values each weighs 1.4M.
_MAX_WEIGHT = 2_000_000
_RECORD_WEIGHT = 5
_VALUE_WEIGHTS = {"numbers": 1, "booleans": 1, "texts": 1, "json": 4}


class Poison(NamedTuple):
    """A message that is known to kill a worker."""

    cause: str
    decodes: bool
    """Whether it is safe to decode, which tells whose it is."""


NO_POISON: Mapping[int, Poison] = MappingProxyType({})


def poison_among(poison: Mapping[int, Poison], rows: Ints) -> dict[int, Poison]:
    """By place among these ascending rows."""
    return {int(np.searchsorted(rows, row)): each for row, each in poison.items() if row in rows}


class Decoded(NamedTuple):
    messages: pa.RecordBatch
    refused: list[Refusal]
    schemas: dict[int, tuple[str, ...]]
    """Those that came from the Schema Registry, by id."""


@dataclass(frozen=True)
class DecodedBatch(Fetched):
    messages: pa.RecordBatch
    undecodable: list[Refusal]
    valid: Validated
    schemas: dict[int, tuple[str, ...]]


class Read(NamedTuple):
    batch: DecodedBatch
    """Of the first slices: as many as are safe to validate at once, and at least one."""
    fitting_bytes: float
    """How much of such traffic would fill a batch."""


def read_slices(slices: Sequence[Slice], registered: Registered | None = None) -> Read:
    fetched = unpack(slices)
    messages, refused, schemas = decoded = decode_values(fetched, registered)
    weight = offsets_of(weights(messages).astype(np.int64))
    if weight[-1] > _MAX_WEIGHT:
        spans = fetched.spans
        ends = np.cumsum(
            [
                np.count_nonzero(
                    (fetched.partition == at) & (fetched.offset >= start) & (fetched.offset < end)
                )
                for at, start, end, _ in spans
            ]
        )
        count = max(int(np.count_nonzero(weight[ends] <= _MAX_WEIGHT)), 1)
        end = int(ends[count - 1])
        fetched = fetched.between(0, end, spans[:count])
        decoded = Decoded(messages.take(np.arange(end)), [each for each in refused if each[0] < end], schemas)
    # With some room, since the last slice of a fetch goes past its limit.
    fitting_bytes = 0.8 * _MAX_WEIGHT * sum(piece.size for piece in slices) / max(int(weight[-1]), 1)
    return Read(_validated(fetched, decoded, NO_POISON), fitting_bytes)


def decoded_batch(
    fetched: Fetched, registered: Registered | None = None, poison: Mapping[int, Poison] = NO_POISON
) -> DecodedBatch:
    """The rows in `poison` are refused whole."""
    return _validated(fetched, decode_values(fetched, registered, poison), poison)


def decode_values(
    fetched: Fetched, registered: Registered | None, poison: Mapping[int, Poison] = NO_POISON
) -> Decoded:
    schemas: dict[int, tuple[str, ...]] = {}

    def writer(schema_id: int) -> Writer:
        assert registered
        found = registered(schema_id)
        schemas[schema_id] = found.texts
        return found

    values, heads = fetched.values, fetched.heads
    if unsafe := [row for row, each in poison.items() if not each.decodes]:
        values, heads = pc.if_else(np.isin(np.arange(len(values)), unsafe), b"", values), None
    messages, refused = decode(values, writer if registered else None, heads, fetched.size)
    refused = [each for each in refused if each.message not in poison]
    refused += [Refusal(row, WHOLE_MESSAGE, Reason.WORKER_CRASH, each.cause) for row, each in poison.items()]
    return Decoded(messages, refused, schemas)


def weights(messages: pa.RecordBatch) -> Floats:
    """How much work each message is, counted in numbers."""
    bounds = offsets_of(as_numpy(messages["records"].value_lengths()))
    records, weight = messages["records"].flatten(), _RECORD_WEIGHT * bounds.astype(np.float64)
    for name, factor in _VALUE_WEIGHTS.items() if len(records) else ():
        weight += factor * as_numpy(records.field(name).offsets)[bounds].astype(np.float64)
    return np.diff(weight)


def _validated(fetched: Fetched, decoded: Decoded, poison: Mapping[int, Poison]) -> DecodedBatch:
    messages = decoded.messages
    if poison:
        records, unsafe = messages["records"], np.isin(np.arange(len(fetched)), list(poison))
        emptied = pc.if_else(unsafe, pa.scalar([], records.type), records)
        messages = messages.set_column(messages.schema.get_field_index("records"), "records", emptied)
    return DecodedBatch(
        **vars(fetched),
        messages=decoded.messages,
        undecodable=decoded.refused,
        valid=validate(messages, fetched.judged_ms),
        schemas=decoded.schemas,
    )

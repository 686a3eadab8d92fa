"""Messages that were read again for one organisation, and the portions in which they are stored."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from pipeline.batch.admission import admit
from pipeline.batch.budget import Budget, OverMemory, OverTime
from pipeline.batch.context import Context
from pipeline.batch.deciding import Decision, decide
from pipeline.batch.decoded_batch import (
    NO_POISON,
    DecodedBatch,
    Poison,
    decode_values,
    decoded_batch,
    poison_among,
    weights,
)
from pipeline.batch.fetched import Fetched
from pipeline.batch.forwarding import first_deliveries
from pipeline.batch.senders import senders_of
from pipeline.clock import now_ms
from pipeline.columns import as_numpy
from pipeline.errors import Refused
from pipeline.messages.avro.decode import Registered
from pipeline.messages.avro.writers import Writer
from pipeline.messages.envelope import MAX_MESSAGES
from pipeline.store.checkpoints import Checkpoint
from pipeline.store.lookups import Lookups

PORTION_BYTES = 12 << 20
"""Far less than a batch's, since the next batch waits while a portion is written."""

# A portion is sized to take a few turns, so that progress shows and a crash wastes little.
_TURNS_A_PORTION = 4
FIRST_WEIGHT, _MOST_WEIGHT = 10_000, 600_000


class _AskedOnce:
    """`Lookups` for one portion. Its turns ask the same, and nothing else stores its devices' records."""

    def __init__(self, lookups: Lookups) -> None:
        self._lookups, self._last = lookups, dict[str, tuple[pa.Table, object]]()

    def __getattr__(self, name: str) -> Callable[..., object]:
        def ask(question: pa.Table, *more: object) -> object:
            if name not in self._last or not self._last[name][0].equals(question):
                self._last[name] = question, getattr(self._lookups, name)(question, *more)
            return self._last[name][1]

        return ask


@dataclass
class _Portion:
    end: int
    """The row after its last."""
    weight: float
    batch: DecodedBatch
    reached: Checkpoint
    budget: Budget
    lookups: Lookups


@dataclass(frozen=True)
class Decided:
    decision: Decision
    reached: Checkpoint
    """Where the organisation stands once the decision is stored."""


class Backlog:
    """`fetched` is of one partition, and begins at the offset of `position`, where the organisation stands.

    It ends at `end_offset` at the latest.
    """

    def __init__(
        self,
        org: str,
        fetched: Fetched,
        position: Checkpoint,
        end_offset: int,
        registered: Registered | None,
        poison: Mapping[int, Poison] = NO_POISON,
    ) -> None:
        self.partition, self.portion_weight = fetched.spans[0].partition, float(FIRST_WEIGHT)
        self._fetched, self._position, self._poison = fetched, position, poison
        self._registered = with_kept_schemas(registered, position)
        self._end_offset = min(fetched.spans[-1].end, end_offset)
        self._done = int(np.searchsorted(fetched.place, position.offset * MAX_MESSAGES + position.within))
        self._rows = int(np.searchsorted(fetched.offset, self._end_offset))
        messages = decode_values(fetched, self._registered, poison).messages
        self._theirs = as_numpy(pc.equal(messages["org"], org))
        self._weights = weights(messages) * self._theirs
        self._portion: _Portion | None = None

    @property
    def finished(self) -> bool:
        return self._position.offset == self._end_offset

    @property
    def size_bytes(self) -> float:
        return int(self._fetched.values.nbytes) + (self._portion.budget.held_bytes if self._portion else 0)

    def work(self, context: Context, seconds: float) -> Decided | None:
        """One turn at the next portion. A result must be stored before the next call."""
        portion = self._portion = self._portion or self._next_portion(context, seconds)
        senders = senders_of(portion.batch.messages, context.control.state)
        admitted = admit(portion.batch, senders, np.ones(len(portion.batch), bool))
        try:
            decision = decide(
                admitted, dataclasses.replace(context, lookups=portion.lookups), portion.budget, now_ms()
            )
        except OverTime:
            return None
        except OverMemory as over:
            self._portion = None
            self.portion_weight = float(weights(portion.batch.messages)[: over.fitting].sum())
            return None
        weight = max(portion.weight, self.portion_weight)
        in_time = max(weight * _TURNS_A_PORTION / portion.budget.attempts, FIRST_WEIGHT)
        in_memory = weight * PORTION_BYTES / max(portion.budget.held_bytes, 1)
        self.portion_weight = min(in_time, in_memory, _MOST_WEIGHT)
        self._portion, self._done, self._position = None, portion.end, portion.reached
        return Decided(decision, portion.reached)

    def _next_portion(self, context: Context, seconds: float) -> _Portion:
        fetched, start = self._fetched, self._done
        filled = np.cumsum(self._weights[start : self._rows])
        least = filled[filled > 0][:1].sum()  # One message, whatever it weighs.
        end = start + int(np.searchsorted(filled, max(self.portion_weight, least), "right"))
        due = np.zeros(len(fetched), bool)
        due[start:end] = True
        due, marked = first_deliveries(fetched, due, {self.partition: self._position})
        offset, within = (
            divmod(int(fetched.place[end]), MAX_MESSAGES) if end < self._rows else (self._end_offset, 0)
        )
        newest_ms = int(fetched.appended_ms[:end].max(initial=self._position.newest_ms))
        reached = replace(marked[self.partition], offset=offset, within=within, newest_ms=newest_ms, starts=0)

        rows = np.flatnonzero(due & self._theirs)
        batch = decoded_batch(fetched.take(rows), self._registered, poison_among(self._poison, rows))
        # A message cannot be split, and the limits on messages and flows bound what one needs.
        size_bytes = PORTION_BYTES if np.count_nonzero(self._weights[rows]) > 1 else np.inf
        budget = Budget(senders_of(batch.messages, context.control.state), seconds, size_bytes)
        lookups = cast(Lookups, _AskedOnce(context.lookups))
        return _Portion(end, float(self._weights[rows].sum()), batch, reached, budget, lookups)


def with_kept_schemas(registered: Registered | None, position: Checkpoint) -> Registered | None:
    if not position.schemas:
        return registered

    @cache
    def writer(schema_id: int) -> Writer:
        if schema_id in position.schemas:
            return Writer(position.schemas[schema_id])
        if registered is None:
            raise Refused("TIDEMARK_SCHEMA_REGISTRY is not set")
        return registered(schema_id)

    return writer

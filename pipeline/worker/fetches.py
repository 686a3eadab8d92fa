"""What passes between the consumer and the agents."""

import asyncio
from dataclasses import dataclass, field

from pipeline.batch.fetched import Slice
from pipeline.store.checkpoints import Checkpoint

MAX_FETCH_BYTES = 24 << 20  # After decompression.
_FETCHES_IN_HAND = 2  # One is decoded while the other is stored.


@dataclass(eq=False)
class Cursor:
    """An order to read from these offsets. What was fetched under an earlier one is void."""

    offsets: dict[int, int]


@dataclass(eq=False)
class Assignment:
    """The partitions that one rebalance gave this worker."""

    partitions: frozenset[int]
    revoked: bool = False
    cursor: Cursor | None = None
    """Set by the agent. Nothing is fetched without one."""
    committed: dict[int, Checkpoint] = field(default_factory=dict)
    """Set by the agent, and mirrored to the consumer group for Kafka's own tools."""
    room: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_FETCHES_IN_HAND))
    """Taken for each fetch and released when it is done with, which bounds memory."""
    fetch_bytes: float = MAX_FETCH_BYTES
    """Lowered by the agent while messages are dense with records and values."""
    lagging: bool = False
    """Whether Kafka had more than the last fetch took."""


@dataclass(frozen=True)
class Fetch:
    """One Faust event. An empty one comes at least every few seconds."""

    assignment: Assignment
    cursor: Cursor | None
    slices: list[Slice]


def fill_a_batch(slices: list[Slice], messages: int, size_bytes: float = MAX_FETCH_BYTES) -> bool:
    if sum(piece.messages for piece in slices) >= messages:
        return True
    return sum(piece.size for piece in slices) >= min(size_bytes, MAX_FETCH_BYTES)

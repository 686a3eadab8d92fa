"""Bound the memory that reads take, although the size of an answer is not known until it is read."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from pipeline.api.backend import Backend
from pipeline.store.reading import TooLarge

T = TypeVar("T")

SMALL_BYTES = 16 << 20
LARGE_BYTES = 96 << 20


async def read_in_budget(backend: Backend, org: str, read: Callable[[int], T]) -> T:
    """Call `read` in a thread, with the most bytes that its answer may take.

    Nearly every answer is small. After `TooLarge`, it is called again with more, in its organisation's turn.
    """
    try:
        return await asyncio.to_thread(read, SMALL_BYTES)
    except TooLarge:
        pass  # Leaving the handler frees what the first attempt had read.
    return await backend.resources.large_reads.run(org, lambda: read(LARGE_BYTES))

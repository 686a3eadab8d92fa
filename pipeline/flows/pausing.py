"""Work that can be left between two steps and taken up later."""

from collections.abc import Generator, Iterator
from typing import TypeAlias, TypeVar

import numpy as np

from pipeline.columns import Floats, Ints

T = TypeVar("T")

Pausable: TypeAlias = Generator[Ints, None, T]
"""Before each step it yields the rows of the batch that the step is for.

A step should take no more than about a quarter of a second.
"""

NO_ROWS: Ints = np.zeros(0, np.int64)
"""What is yielded while a flow is compiled."""


def finished(work: Pausable[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


def pieces(weights: Floats | Ints, limit: float) -> Iterator[slice]:
    """Consecutive items whose weights come to at most `limit`. An item that is heavier stands alone."""
    if len(weights) and weights.sum() <= limit:
        yield slice(0, len(weights))
        return
    totals, start = np.cumsum(weights, dtype=np.float64), 0
    while start < len(totals):
        before = totals[start - 1] if start else 0
        stop = max(int(totals.searchsorted(before + limit, "right")), start + 1)
        yield slice(start, stop)
        start = stop

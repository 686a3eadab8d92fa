"""Work that can be left between two steps and taken up later."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

import numpy as np

from pipeline.columns import Ints

T = TypeVar("T")

Pausable: TypeAlias = Generator[Ints, None, T]
"""Before each step it yields the rows of the batch that the step is for."""

NO_ROWS: Ints = np.zeros(0, np.int64)
"""What is yielded while a flow is compiled."""


def finished(work: Pausable[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result

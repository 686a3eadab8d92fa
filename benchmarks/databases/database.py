"""What the benchmarks ask of each system."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ClassVar, Self

import pyarrow as pa

from benchmarks.databases.traffic import TICKS_A_SECOND, Shape, Span
from benchmarks.harness import Bench

Answer = dict[str | int, float]
"""By device, by key, or by a bucket's start in milliseconds."""

PATIENCE_SECONDS = 900
"""For any one request or wait."""


class Database(ABC):
    name: ClassVar[str]
    keeps_text: ClassVar[bool] = True
    ticks_a_batch: ClassVar[int] = TICKS_A_SECOND
    """How much live traffic is gathered before it is sent."""

    @classmethod
    @abstractmethod
    def started(cls, bench: Bench, shape: Shape) -> AbstractContextManager[Self]:
        """Empty and ready inside, and stopped and removed afterwards."""

    @abstractmethod
    def pids(self) -> dict[str, int]:
        """All its processes, by name."""

    @abstractmethod
    def send(self, messages: pa.RecordBatch) -> None: ...

    @abstractmethod
    def catch_up(self) -> None:
        """Block until all that was sent can be read."""

    @abstractmethod
    def settle(self) -> None:
        """Finish the work that it would otherwise do later."""

    @abstractmethod
    def force_merges(self) -> None:
        """Merge further than it would by itself."""

    @abstractmethod
    def disk_bytes(self) -> dict[str, int]:
        """By table or level. It may restart the system, so ask after any timing."""

    @abstractmethod
    def counts_and_sums(self, span: Span) -> tuple[Answer, Answer]:
        """Of the raw numbers, by key."""

    @abstractmethod
    def minute_means(self) -> dict[str, Callable[[Span], Answer]]:
        """Each way to ask for the fleet's mean by the minute, by what it reads."""

    @abstractmethod
    def hour_means(self, span: Span) -> Answer: ...

    @abstractmethod
    def maxima(self, span: Span) -> Answer:
        """By device, from the raw numbers."""

"""The right answers, worked out from the messages that were sent."""

import math
from functools import cached_property

import polars as pl
import pyarrow as pa

from benchmarks.databases.database import Answer, Database
from benchmarks.databases.traffic import KEY, NUMBERS, TEXT, Span, as_table

# Room for adding in another order, and less than one reading in a hundred million.
_TOLERANCE = 1e-9


class WrongAnswer(Exception):
    pass


class Expected:
    """Add every message before asking anything."""

    def __init__(self) -> None:
        self._sent: list[pl.DataFrame] = []

    def add(self, messages: pa.RecordBatch) -> None:
        self._sent.append(as_table(messages).drop(TEXT))

    @cached_property
    def readings(self) -> pl.DataFrame:
        """Without resends."""
        return pl.concat(self._sent).unique(["device", "ts"])

    def means(self, bucket_ms: int) -> Answer:
        return dict(self.readings.group_by(pl.col("ts") // bucket_ms * bucket_ms).agg(pl.mean(KEY)).rows())

    def maxima(self) -> Answer:
        return dict(self.readings.group_by("device").agg(pl.max(KEY)).rows())

    def check_stored_once(self, database: Database) -> None:
        times = self.readings["ts"]
        counts, sums = database.counts_and_sums(Span(times.min(), times.max() + 1))
        check(f"{database.name}'s count of readings", counts, dict.fromkeys(NUMBERS, len(times)))
        check(f"{database.name}'s sum of readings", sums, {key: self.readings[key].sum() for key in NUMBERS})


def check(what: str, answer: Answer, right: Answer) -> None:
    """Raises `WrongAnswer` if an entry is missing, is extra or differs."""
    wrong = [
        at
        for at in answer.keys() | right.keys()
        if not math.isclose(answer.get(at, math.nan), right.get(at, math.nan), rel_tol=_TOLERANCE)
    ]
    if wrong:
        at = min(wrong)
        raise WrongAnswer(
            f"{what} is wrong in {len(wrong):,} of {len(right):,} places: "
            f"at {at} it is {answer.get(at)}, and should be {right.get(at)}"
        )

"""Which levels of the store still cover a timestamp. Workers, the gateway and import all judge by this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.clock import DAY_MS, HOUR_MS
from pipeline.columns import Ints, Mask
from pipeline.store.levels import FOR_EVER_DAYS, Retention


@dataclass(frozen=True)
class Ages:
    old: Mask
    """Past raw retention: only rollups and latest values can take it."""
    uncovered: Mask
    """Past the plan: no level can."""


def coverage(ts: Ints, plans: Sequence[Retention], plan: Ints | int, now_ms: int) -> Ages:
    """`plan` gives each timestamp's place in `plans`.

    By the clock, not by arrival: what matters is whether a first copy would still be found.
    """
    raw_ms, hour_ms = (
        np.array([now_ms - (each.days(level) or FOR_EVER_DAYS) * DAY_MS for each in plans], np.int64)[plan]
        for level in ("raw", "hour")
    )
    old = ts <= raw_ms
    return Ages(old, old & (ts - ts % HOUR_MS <= hour_ms))

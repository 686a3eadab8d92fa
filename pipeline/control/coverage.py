"""Which levels of the store still cover a timestamp. Workers, the gateway and import all judge by this."""

from dataclasses import dataclass

import numpy as np

from pipeline.clock import DAY_MS, HOUR_MS
from pipeline.columns import Ints, Mask
from pipeline.store.levels import RAW_DAYS

FOR_EVER_DAYS = 100_000


@dataclass(frozen=True)
class Ages:
    old: Mask
    """Past raw retention: only hours, days and latest values can take it."""
    uncovered: Mask
    """Past the plan: no level can."""


def coverage(ts: Ints, plan_days: Ints | int, now_ms: int) -> Ages:
    """By the clock, not by arrival: what matters is whether a first copy would still be found."""
    old = ts <= now_ms - np.minimum(plan_days, RAW_DAYS) * DAY_MS
    return Ages(old, old & (ts - ts % HOUR_MS <= now_ms - plan_days * DAY_MS))

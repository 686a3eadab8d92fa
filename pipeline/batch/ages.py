"""Which levels of the store still cover a record."""

from dataclasses import dataclass

import numpy as np

from pipeline.batch.senders import Senders
from pipeline.clock import DAY_MS, HOUR_MS
from pipeline.columns import Ints, Mask
from pipeline.control.state import ControlState
from pipeline.store.lookups import RAW_DAYS

_FOR_EVER_DAYS = 100_000


@dataclass(frozen=True)
class Ages:
    old: Mask
    """Past raw retention: only hours, days and latest values can take it."""
    uncovered: Mask
    """Past the plan: no level can."""


def ages(ts: Ints, device: Ints, senders: Senders, control: ControlState, now_ms: int) -> Ages:
    """By the clock, not by arrival: what matters is whether a first copy would still be found."""
    plans = [control.orgs[org].retention_days if org in control.orgs else None for org in senders.orgs]
    days = np.array([each or _FOR_EVER_DAYS for each in plans], np.int64)[senders.org[device]]
    old = ts <= now_ms - np.minimum(days, RAW_DAYS) * DAY_MS
    return Ages(old, old & (ts - ts % HOUR_MS <= now_ms - days * DAY_MS))

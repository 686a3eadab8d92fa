"""Each record's age, by its own organisation's plan."""

import numpy as np

from pipeline.batch.senders import Senders
from pipeline.columns import Ints
from pipeline.control.coverage import FOR_EVER_DAYS, Ages, coverage
from pipeline.control.state import ControlState


def ages(ts: Ints, device: Ints, senders: Senders, control: ControlState, now_ms: int) -> Ages:
    plans = [control.orgs[org].retention_days if org in control.orgs else None for org in senders.orgs]
    days = np.array([each or FOR_EVER_DAYS for each in plans], np.int64)
    return coverage(ts, days[senders.org[device]], now_ms)

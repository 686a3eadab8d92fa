"""Each record's age, by its own organisation's plan."""

from pipeline.batch.senders import Senders
from pipeline.columns import Ints
from pipeline.control.coverage import Ages, coverage
from pipeline.control.state import ControlState
from pipeline.store.levels import Retention


def ages(ts: Ints, device: Ints, senders: Senders, control: ControlState, now_ms: int) -> Ages:
    plans = [control.orgs[org].retention if org in control.orgs else Retention() for org in senders.orgs]
    return coverage(ts, plans, senders.org[device], now_ms)

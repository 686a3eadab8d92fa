"""Create organisations and change their plans. Workers finish what a crash leaves half done here."""

import msgspec

from pipeline.clock import SECOND_MS, now_ms
from pipeline.control.events import ChangePlan, CreateOrg, Org
from pipeline.control.log import ControlLog, encoded_event
from pipeline.errors import Conflict
from pipeline.store import retention
from pipeline.store.clickhouse import Store
from pipeline.store.levels import Retention


class Unconfirmed(Conflict):
    """A shorter retention was asked for without confirmation."""

    def __init__(self, org: str, would_erase: dict[str, int]) -> None:
        self.would_erase = would_erase
        """Rows by level: `raw`, `minute`, `hour` and `day`."""
        *others, last = (f"{rows:,} {level}" for level, rows in would_erase.items())
        super().__init__(
            f"the shorter plan would erase {', '.join(others)} and {last} rows of {org!r} for good: "
            "confirm to go ahead"
        )


def create_org(control: ControlLog, org: Org) -> Org:
    if not control.submit(CreateOrg(org)):
        raise Conflict(f"the organisation {org.id!r} exists already")
    return org


def change_plan(control: ControlLog, store: Store, change: ChangePlan, *, confirm: bool) -> Org:
    """Applies to what is stored already. Shortening without `confirm` raises `Unconfirmed`."""
    encoded_event(change)  # Nothing may be erased for a change that will be refused.
    before = control.sync().org(change.org).retention
    changed = {name: getattr(change, name) for name in Retention._fields}
    after = before._replace(**{name: days for name, days in changed.items() if days is not msgspec.UNSET})
    if before.outlasts(after) and not confirm:
        raise Unconfirmed(change.org, retention.expiring(store, change.org, before, after, _now_seconds()))
    if lengthened := after.outlasts(before):
        retention.forget_expired(store, change.org, before, _now_seconds())
    (record,) = control.submit(change)
    if lengthened:  # Before the old TTLs can take what the new plan keeps, even if no worker runs.
        retention.apply_plans(store)
    return msgspec.json.decode(record.body, type=Org)


def _now_seconds() -> int:
    return now_ms() // SECOND_MS

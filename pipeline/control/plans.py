"""Create organisations and change their plans. Workers finish what a crash leaves half done here."""

import msgspec

from pipeline.clock import SECOND_MS, now_ms
from pipeline.control.events import ChangePlan, CreateOrg, Org
from pipeline.control.log import ControlLog, encoded_event
from pipeline.errors import Conflict
from pipeline.store import retention
from pipeline.store.clickhouse import Store


class Unconfirmed(Conflict):
    """A shorter retention was asked for without confirmation."""

    def __init__(self, org: str, retention_days: int, would_erase: dict[str, int]) -> None:
        self.would_erase = would_erase
        """Rows by level: `raw`, `minute`, `hour` and `day`."""
        *others, last = (f"{rows:,} {level}" for level, rows in would_erase.items())
        super().__init__(
            f"keeping {retention_days:,} day(s) would erase {', '.join(others)} and {last} rows of {org!r} "
            "for good: confirm to go ahead"
        )


def create_org(control: ControlLog, org: Org) -> Org:
    if not control.submit(CreateOrg(org)):
        raise Conflict(f"the organisation {org.id!r} exists already")
    return org


def change_plan(control: ControlLog, store: Store, change: ChangePlan, *, confirm: bool) -> Org:
    """Applies to what is stored already. Shortening without `confirm` raises `Unconfirmed`."""
    encoded_event(change)  # Nothing may be erased for a change that will be refused.
    before = control.sync().org(change.org).retention_days
    after = before if change.retention_days is msgspec.UNSET else change.retention_days
    shortened = after is not None and (before is None or after < before)
    if after and shortened and not confirm:
        raise Unconfirmed(
            change.org, after, retention.expiring(store, change.org, before, after, _now_seconds())
        )
    if before and (after is None or after > before):
        retention.erase_expired(store, _now_seconds())
    (fact,) = control.submit(change)
    if shortened:
        retention.start_erasing_expired(store, retention.start_of_day(_now_seconds()))
    return msgspec.json.decode(fact.body, type=Org)


def _now_seconds() -> int:
    return now_ms() // SECOND_MS

"""Make stored rows follow their organisation's plan.

The views hide a row at its limit, and its table's TTL then frees the disk. Each row carries its own number of
days, because a TTL that held the plans would show them to whoever may read the table's definition.
"""

import math

from pipeline.store.clickhouse import Store
from pipeline.store.erasing import change_and_wait, holds
from pipeline.store.levels import LEVELS, Retention
from pipeline.store.running_writes import COMPACTION, wait_for_writes
from pipeline.store.sql.deletions import NOT_DELETED
from pipeline.store.sql.plans import PLANS, days, raw_row_days
from pipeline.store.sql.records import records
from pipeline.store.sql.rollups import buckets
from pipeline.store.sql.state import WITH

_ROLLUPS = {"minute_rollups": "minute", "hour_rollups": "hour", "partial_hours": "hour", "day_rollups": "day"}
# Subqueries keep names and plans out of `system.mutations`. ClickHouse runs them when it rewrites a part.
_KEPT_DAYS = {"raw_records": raw_row_days(PLANS)} | {
    table: days(level, PLANS) for table, level in _ROLLUPS.items()
}
_NEWEST_PLAN = "SELECT max(sequence) FROM control_records WHERE kind = 'org'"


def apply_plans(store: Store) -> None:
    """Give rows the TTL of their plan, if one has changed since this was last done."""
    (state,) = store.rows(
        f"SELECT ({_NEWEST_PLAN}) AS newest, max(plans_applied) AS applied FROM compaction_state"
    )
    if state["newest"] > state["applied"]:
        changed = f"SELECT org FROM control_records WHERE kind = 'org' AND sequence > {state['applied']}"
        wait_for_writes(store, COMPACTION, math.inf)  # It may have read the earlier plan.
        for table, kept_days in _KEPT_DAYS.items():
            _change(
                store,
                table,
                f"UPDATE kept_days = {kept_days}",
                f"org IN ({changed}) AND kept_days != {kept_days}",
            )
        store.execute(
            f"INSERT INTO compaction_state (plans_applied) SELECT {state['newest']}", async_insert=0
        )


def expiring(store: Store, org: str, before: Retention, after: Retention, now_seconds: int) -> dict[str, int]:
    """By level: the records or buckets that one plan shows and another would not."""
    counts, of_org = {}, "org = {org:String}"
    for level in LEVELS:
        if level == "raw":
            rows = records(["org", "device", "incarnation", "ts AS start"], f"{of_org} AND age = 'raw'")
        else:
            rows = buckets(level, of_org, by_place=False)
        between = f"start >= toDateTime({before.horizon(level, now_seconds) + 1})"
        between += f" AND start < toDateTime({after.horizon(level, now_seconds) + 1})"
        sql = f"{WITH} SELECT count() AS rows FROM ({rows}) WHERE {between} AND {NOT_DELETED}"
        counts[level] = store.rows(sql, {"org": org})[0]["rows"]
    return counts


def forget_expired(store: Store, org: str, plan: Retention, now_seconds: int) -> None:
    """Returns once no longer plan could show what has expired under this one.

    The tables are taken in the order in which compaction moves rows, so that none slips past.
    """
    (named,) = store.rows("SELECT sipHash64({org:String}) AS hash", {"org": org})
    of_org = (
        f"org IN (SELECT org FROM control_records WHERE kind = 'org' AND sipHash64(org) = {named['hash']})"
    )

    def expired(level: str, time: str = "ts") -> str:
        return f"{of_org} AND {time} < toDateTime({plan.horizon(level, now_seconds) + 1})"

    old, uncovered = (
        f"age = 'raw' AND {expired('raw')}",
        f"age = 'old' AND {expired('hour', 'toStartOfHour(ts)')}",
    )
    _change(store, "head", "UPDATE age = 'old'", f"kind = 'reading' AND {old}")
    _change(store, "head", "UPDATE age = 'expired'", f"kind = 'reading' AND {uncovered}")
    wait_for_writes(store, COMPACTION, math.inf)
    _change(store, "raw_records", "UPDATE age = 'old'", old)
    _change(store, "raw_records", "DELETE", uncovered)
    for table, level in _ROLLUPS.items():
        wait_for_writes(store, COMPACTION, math.inf)
        _change(store, table, "DELETE", expired(level))


def _change(store: Store, table: str, change: str, where: str) -> None:
    if holds(store, table, where, {}):
        change_and_wait(store, table, change, where, {})

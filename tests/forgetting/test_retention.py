"""Plans on the real engine: what reads show, and what stays on disk."""

import pytest

from pipeline.clock import DAY_MS, HOUR_MS, now_ms
from pipeline.control.events import ChangePlan, Org
from pipeline.control.plans import Unconfirmed, change_plan, create_org
from pipeline.errors import Conflict, NotFound, Refused
from pipeline.store.levels import levels
from pipeline.store.retention import ExpiredRows
from tests.forgetting.support import count, hurry_file_removal
from tests.support.deployment import eventually

VIEWS = {"raw": "messages", "minutes": "rollup_1m", "hours": "rollup_1h", "days": "rollup_1d"}
AGES = [0, 4, 9, 10, 13, 30, 31, 34, 89, 90, 93, 199, 200, 203, 4000]


def plant(deployment, org, ages=AGES):
    """Readings a minute more than so many days old, at every level, as if that time had passed."""
    deployment.store.execute(
        """
        INSERT INTO ingest
            (kind, org, device, ts, number_ids, number_values, to_raw, to_minutes, to_hours, to_days)
        SELECT 'reading', {org:String}, 'pump', now() - 60 - 86400 * age, [1], [age], 1, 1, 1, 1
        FROM (SELECT arrayJoin({ages:Array(UInt32)}) AS age)
        """,
        {"org": org, "ages": ages},
    )


def shown(deployment, org):
    """The ages that each level's view shows."""
    age = {"messages": "mapValues(numbers)[1]"}
    return {table: ages(deployment, age.get(view, "max"), view, org) for table, view in VIEWS.items()}


def on_disk(deployment, org):
    return {
        table: ages(deployment, "number_values[1]" if table == "raw" else "high", table, org)
        for table in VIEWS
    }


def ages(deployment, age, source, org):
    rows = deployment.rows(
        f"SELECT {age} AS age FROM {source} WHERE org = {{org:String}} ORDER BY age", org=org
    )
    return [row["age"] for row in rows]


def within(days, grace=0):
    limits = {"raw": min(days, 90), "minutes": min(days, 31), "hours": days, "days": days}
    return {table: [age for age in AGES if age < limit + grace] for table, limit in limits.items()}


def change(deployment, org, days, confirm=False):
    return change_plan(deployment.control, deployment.store, ChangePlan(org, days), confirm=confirm)


def create(deployment, org, days):
    return create_org(deployment.control, Org(org, days))


def expiry_days(deployment, table):
    """How long after its day ClickHouse means to drop the part that holds today's rows."""
    (row,) = deployment.rows(
        """
        SELECT dateDiff('day', today(), max(delete_ttl_info_max)) AS days FROM system.parts
        WHERE database = currentDatabase() AND table = {table:String} AND active
        """,
        table=table,
    )
    return row["days"]


def test_each_level_leaves_reads_at_its_limit_and_then_the_disk(deployment):
    plans = {"short": 10, "long": 200, "century": 36_500, "unlimited": None}
    for table in VIEWS:  # Left alone, ClickHouse looks at a partition's TTL every four hours.
        deployment.store.execute(f"ALTER TABLE {table} MODIFY SETTING merge_with_ttl_timeout = 0")
    for org, days in plans.items():
        plant(deployment, org)
        create(deployment, org, days)
    assert on_disk(deployment, "short")["hours"] == AGES
    for org, days in plans.items():
        assert shown(deployment, org) == within(days or 10**6)

    ExpiredRows(deployment.store).erase(now_ms() // 1000)
    for org, days in plans.items():
        kept = within(days or 10**6)
        if days != 10:  # The level's own limit comes first, and its TTL runs behind the views.
            kept |= {table: within(10**6, grace=1)[table] for table in ("raw", "minutes")}
        eventually(lambda org=org, kept=kept: on_disk(deployment, org) == kept)
        assert shown(deployment, org) == within(days or 10**6)


def test_shortening_says_what_would_go_and_once_confirmed_frees_the_disk(deployment):
    hurry_file_removal(deployment)
    create(deployment, "acme", 200)
    plant(deployment, "acme", [age for age in AGES if age < 200])
    plant(deployment, "default")
    with pytest.raises(Unconfirmed, match="6 raw, 3 minute, 9 hour and 9 day rows") as refusal:
        change(deployment, "acme", 10)
    assert refusal.value.would_erase == {"raw": 6, "minute": 3, "hour": 9, "day": 9}
    assert shown(deployment, "acme") == within(200)

    assert change(deployment, "acme", 10, confirm=True) == Org("acme", 10)
    assert shown(deployment, "acme") == within(10)
    eventually(lambda: on_disk(deployment, "acme") == within(10))
    replaced = f"database = currentDatabase() AND table IN {tuple(VIEWS)} AND NOT active"
    eventually(lambda: not count(deployment, "system.parts", replaced))
    assert shown(deployment, "default") == within(10**6)


def test_lengthening_keeps_stored_rows_longer_and_revives_nothing(deployment):
    create(deployment, "acme", 10)
    plant(deployment, "acme", [0, 4, 9, 10])
    assert on_disk(deployment, "acme")["days"] == [0, 4, 9, 10]
    assert change(deployment, "acme", 200) == Org("acme", 200)
    assert shown(deployment, "acme") == on_disk(deployment, "acme") == within(10)
    ExpiredRows(deployment.store).erase((now_ms() + 100 * DAY_MS) // 1000)
    assert on_disk(deployment, "acme") == within(10)
    for table, days in {"raw": 90, "minutes": 31}.items():
        assert expiry_days(deployment, table) in (days + 1, days + 2)


def test_a_refused_change_erases_nothing(deployment):
    create(deployment, "acme", 10)
    plant(deployment, "acme", [10])
    with pytest.raises(Refused, match="retention_days"):
        change(deployment, "acme", 10**6)
    with pytest.raises(NotFound):
        change(deployment, "nobody", 5)
    with pytest.raises(Conflict):
        create(deployment, "acme", None)
    assert on_disk(deployment, "acme")["hours"] == [10]


def test_a_plan_is_applied_again_each_day(deployment):
    plant(deployment, "acme", [0, 4, 9, 10])
    create(deployment, "acme", 10)
    expired, midnight = ExpiredRows(deployment.store), now_ms() // DAY_MS * DAY_MS // 1000
    for days_later, kept in (0, [0, 4, 9]), (3, [0, 4]), (8, [0]):
        expired.erase(midnight + days_later * 86_400)
        assert on_disk(deployment, "acme")["hours"] == kept


def test_levels_give_rows_bytes_and_the_oldest_reading(deployment):
    assert [(each.rows, each.bytes, each.oldest) for each in levels(deployment.store)] == [(0, 0, None)] * 4
    plant(deployment, "default", [0, 20])
    sizes = levels(deployment.store)
    assert [(each.level, each.rows) for each in sizes] == [("raw", 2), ("minute", 2), ("hour", 2), ("day", 2)]
    assert all(each.bytes > 0 and 20 <= (now_ms() - each.oldest) / DAY_MS < 21.1 for each in sizes)


def send(stack, org, *readings):
    stack.send([("pump", ts, {"flow": value}) for ts, value in readings], org)


def totals(stack, view, org):
    rows = stack.rows(f"SELECT sum, count, min, max, last FROM {view} WHERE org = '{org}' ORDER BY ts")
    return [tuple(row.values()) for row in rows]


def test_a_reading_40_days_late_adds_to_its_hour_and_day(stack):
    create(stack, "late", None)
    day = (now_ms() // DAY_MS - 40) * DAY_MS
    send(stack, "late", (day + 10, 1), (day + 30, 2), (day + HOUR_MS, 4))
    send(stack, "late", (day + 20, 8))
    assert totals(stack, "rollup_1m", "late") == []
    assert totals(stack, "rollup_1h", "late") == [(11, 3, 1, 8, 2), (4, 1, 4, 4, 4)]
    assert totals(stack, "rollup_1d", "late") == [(15, 4, 1, 8, 4)]


def test_history_that_a_plan_let_go_can_be_loaded_again(stack):
    create(stack, "again", 400)
    history = [(now_ms() - age * DAY_MS, age) for age in (300, 150)]
    send(stack, "again", *history)
    stack.control.submit(ChangePlan("again", 200))  # As if time had passed: hidden, and still on disk.
    change(stack, "again", 400)
    assert totals(stack, "rollup_1h", "again") == [(150, 1, 150, 150, 150)]
    send(stack, "again", *history)
    assert [total[:2] for total in totals(stack, "rollup_1d", "again")] == [(300, 1), (150, 1)]


def test_a_worker_finishes_a_change_that_died_half_way(deployment):
    create(deployment, "acme", None)
    plant(deployment, "acme")
    deployment.control.submit(ChangePlan("acme", 10))
    deployment.start_worker()
    eventually(lambda: on_disk(deployment, "acme") == within(10))

"""Plans on the real engine: what reads show, and what stays on disk."""

import pytest

from pipeline.clock import DAY_MS, HOUR_MS, now_ms
from pipeline.control.events import ChangePlan, Org
from pipeline.control.plans import Unconfirmed, change_plan, create_org
from pipeline.errors import Conflict, NotFound, Refused
from pipeline.store.retention import apply_plans
from pipeline.store.sizes import level_sizes
from tests.forgetting.support import count, hurry_file_removal
from tests.support.deployment import eventually

VIEWS = {"raw": "messages", "minute": "rollup_1m", "hour": "rollup_1h", "day": "rollup_1d"}
TABLES = {level: "raw_records" if level == "raw" else f"{level}_rollups" for level in VIEWS}
AGES = [0, 4, 9, 10, 13, 30, 31, 34, 89, 90, 93, 199, 200, 203, 4000]


def plant(deployment, org, ages=AGES):
    """Readings a minute more than so many days old, at every level, as if that time had passed."""
    deployment.compact()  # Closes the hours before this one.
    ts, of_ages = "now() - 60 - 86400 * age", "FROM (SELECT arrayJoin({ages:Array(UInt32)}) AS age)"
    rows = {
        "raw_records (org, device, ts, encoded_number_keys, number_1, dense)": f"{ts}, 'flow\\n', age, true"
    }
    for level in ("minute", "hour", "day"):
        start = f"toStartOf{level.title()}({ts})"
        rows[f"{TABLES[level]} (org, device, ts, key, high, points)"] = f"{start}, 'flow', age, 1"
    for table, values in rows.items():
        sql = f"INSERT INTO {table} SELECT {{org:String}}, 'pump', {values} {of_ages}"
        deployment.store.execute(sql, {"org": org, "ages": ages})


def shown(deployment, org):
    """The ages that each level's view shows."""
    age = {"messages": "mapValues(numbers)[1]"}
    return {level: ages(deployment, age.get(view, "max"), view, org) for level, view in VIEWS.items()}


def on_disk(deployment, org):
    return {
        level: ages(deployment, "number_1" if level == "raw" else "high", table, org)
        for level, table in TABLES.items()
    }


def ages(deployment, age, source, org):
    rows = deployment.rows(
        f"SELECT {age} AS age FROM {source} WHERE org = {{org:String}} ORDER BY age", org=org
    )
    return [row["age"] for row in rows]


def within(days, grace=0):
    limits = {"raw": min(days, 90), "minute": min(days, 31), "hour": days, "day": days}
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
    for table in TABLES.values():  # Left alone, ClickHouse looks at a partition's TTL every four hours.
        deployment.store.execute(f"ALTER TABLE {table} MODIFY SETTING merge_with_ttl_timeout = 0")
    for org, days in plans.items():
        plant(deployment, org)
        create(deployment, org, days)
    assert on_disk(deployment, "short")["hour"] == AGES
    for org, days in plans.items():
        assert shown(deployment, org) == within(days or 10**6)

    apply_plans(deployment.store)
    for org, days in plans.items():
        eventually(lambda org=org, days=days: on_disk(deployment, org) == within(days or 10**6, grace=1))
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
    apply_plans(deployment.store)
    eventually(lambda: on_disk(deployment, "acme") == within(10, grace=1))
    replaced = f"database = currentDatabase() AND table IN {tuple(TABLES.values())} AND NOT active"
    eventually(lambda: not count(deployment, "system.parts", replaced))
    assert shown(deployment, "default") == within(10**6)


def test_lengthening_keeps_stored_rows_longer_and_revives_nothing(deployment):
    create(deployment, "acme", 10)
    plant(deployment, "acme", [0, 4, 9, 10])
    assert on_disk(deployment, "acme")["day"] == [0, 4, 9, 10]
    assert change(deployment, "acme", 200) == Org("acme", 200)
    assert shown(deployment, "acme") == on_disk(deployment, "acme") == within(10)
    for level, days in {"raw": 90, "minute": 31, "hour": 200, "day": 200}.items():
        assert expiry_days(deployment, TABLES[level]) in (days + 1, days + 2)


def test_a_refused_change_erases_nothing(deployment):
    create(deployment, "acme", 10)
    plant(deployment, "acme", [10])
    with pytest.raises(Refused, match="retention_days"):
        change(deployment, "acme", 10**6)
    with pytest.raises(NotFound):
        change(deployment, "nobody", 5)
    with pytest.raises(Conflict):
        create(deployment, "acme", None)
    assert on_disk(deployment, "acme")["hour"] == [10]


def test_levels_give_rows_bytes_and_the_oldest_reading(deployment):
    assert [(each.rows, each.bytes, each.oldest) for each in level_sizes(deployment.store)] == [
        (0, 0, None)
    ] * 4
    plant(deployment, "default", [0, 20])
    sizes = level_sizes(deployment.store)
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


@pytest.mark.parametrize("compacted", [False, True])
def test_history_that_a_plan_let_go_can_be_loaded_again(stack, compacted):
    create(stack, org := f"again-{compacted}", 400)
    history = [(now_ms() - age * DAY_MS, age) for age in (300, 150)]
    send(stack, org, *history)
    if compacted:
        stack.compact()
    stack.control.submit(ChangePlan(org, 200))  # As if time had passed: hidden, and still on disk.
    change(stack, org, 400)
    assert totals(stack, "rollup_1h", org) == [(150, 1, 150, 150, 150)]
    send(stack, org, *history)
    assert [total[:2] for total in totals(stack, "rollup_1d", org)] == [(300, 1), (150, 1)]


def test_a_worker_finishes_a_change_that_died_half_way(deployment):
    create(deployment, "acme", None)
    plant(deployment, "acme")
    deployment.control.submit(ChangePlan("acme", 10))
    deployment.start_worker()
    eventually(lambda: on_disk(deployment, "acme") == within(10, grace=1))


@pytest.mark.parametrize("compacted", [False, True])
def test_raw_days_keeps_texts_for_years_and_revives_nothing(stack, compacted):
    def set_raw_days(days, **options):
        change_plan(stack.control, stack.store, ChangePlan(org, raw_days=days), **options)

    def texts():
        return ages(stack, "toUInt32(JSONExtractString(others['note']))", "messages", org)

    create_org(stack.control, Org(org := f"archive-{compacted}", raw_days=1000))
    now = now_ms()
    stack.send(
        [("pump", now - age * DAY_MS, {"flow": age, "note": str(age)}) for age in (1, 20, 900, 1100)], org
    )
    if compacted:
        stack.compact()
    assert texts() == [1, 20, 900]
    with pytest.raises(Unconfirmed, match="2 raw, 0 minute, 0 hour and 0 day rows"):
        set_raw_days(10, confirm=False)
    set_raw_days(10, confirm=True)
    set_raw_days(2000, confirm=False)
    for _ in range(2):
        assert (texts(), ages(stack, "max", "rollup_1m", org)) == ([1], [1, 20])
        assert ages(stack, "max", "rollup_1d", org) == [1, 20, 900, 1100]
        stack.compact()

"""Views show the same before, during and after a compaction, wherever it stops."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.clock import DAY_MS, HOUR_MS, now_ms
from pipeline.errors import Unavailable
from pipeline.store import compaction, head, live
from pipeline.store.compaction import hours, segments
from pipeline.store.compaction.claims import Claim
from pipeline.store.compaction.schedule import measure_head
from tests.model import views
from tests.model.ledger import Ledger
from tests.model.traffic import PLANS, Traffic, message_of, record_of

COUNTS = " UNION ALL ".join(
    f"SELECT '{view}' AS name, toInt64({figure}) AS figure FROM {view}"
    for view, figure in {
        **dict.fromkeys(("messages", "readings", "recent", "dead_letters"), "count()"),
        **dict.fromkeys(("rollup_1m", "rollup_1h", "rollup_1d"), "sum(count)"),
        "latest": "sum(toUnixTimestamp64Milli(ts))",
        "usage": "sum(messages)",
    }.items()
)


@pytest.fixture
def ledger(deployment):
    """Some traffic is compacted and some is not, with corrections across the two. No worker runs."""
    ledger, traffic, worker = (
        Ledger(deployment, PLANS),
        Traffic(7, PLANS, devices=2),
        deployment.start_worker(),
    )
    ledger.send(traffic.messages(400))
    deployment.drain()
    deployment.compact()
    ledger.send(traffic.messages(400))
    deployment.drain()
    worker.stop()
    return ledger


@pytest.mark.faults
def test_a_compaction_may_die_after_any_of_its_writes(ledger, monkeypatch):
    store, model, died_after = ledger.deployment.store, ledger.model(), []
    execute = store.execute
    monkeypatch.setattr(hours, "SLICE_NUMBERS", 60_000)

    def die_after_a_new_write(sql, *arguments, **settings):
        execute(sql, *arguments, **settings)
        if (write := " ".join(sql.split()[:4])) not in died_after:
            died_after.append(write)
            raise SystemExit

    monkeypatch.setattr(store, "execute", die_after_a_new_write)
    before = sorted(map(str, store.rows(COUNTS)))
    while True:
        try:
            compaction.compact(store, everything=True)
            break
        except SystemExit:
            assert sorted(map(str, store.rows(COUNTS))) == before, died_after[-1]
    assert not (found := views.differences(model, store, ledger.deployment.settings)), views.described(found)
    for write in ("series_hours", "series_days", "raw_records DELETE", "raw_records UPDATE", "head DROP"):
        assert any(write in each for each in died_after), write
    assert measure_head(store).rows == 0


def test_an_earlier_claim_changes_nothing(ledger):
    store = ledger.deployment.store
    work = (earlier := Claim(store)).close_segment(everything=True)
    slices = hours.list_touched_hours(work)
    Claim(store)
    for step in (lambda: hours.compact_slice(work, slices[0]), work.commit, lambda: compaction.run(earlier)):
        with pytest.raises(Unavailable, match="another process"):
            step()
    ledger.check_through_compaction()


def test_reads_beside_compactions_count_each_record_once(deployment):
    writer, turns, start = head.HeadWriter(deployment.store, 1, [0]), 12, now_ms() - 2 * HOUR_MS

    def write_and_compact():
        for turn in range(turns):
            columns = {
                "org": ["default"],
                "device": ["pump"],
                "ts": [start + turn],
                "number_keys": ["flow\n"],
            }
            writer.commit([head.head_rows(head.READING, 1, columns | {"numbers": [[2.0**turn]]})])
            deployment.compact()

    totals = ["sum(value) FROM readings", "sum(sum) FROM rollup_1h", "sum(numbers['flow']) FROM messages"]
    with ThreadPoolExecutor(1) as thread:
        writing, seen = thread.submit(write_and_compact), []
        for total in itertools.cycle(totals):
            seen += deployment.rows(f"SELECT {total}")[0].values()
            if writing.done():
                break
        writing.result()
    assert seen == sorted(seen)
    assert set(seen) <= {2**turn - 1 for turn in range(turns + 1)}
    assert len(set(seen)) > 3


def test_an_open_hour_stays_in_the_head_until_it_closes(deployment):
    deployment.start_worker()
    deployment.send([("pump", now_ms() + 60_000, {"flow": 1}), ("pump", now_ms() - 2 * HOUR_MS, {"flow": 2})])
    deployment.compact(everything=False)
    assert deployment.rows("SELECT number_1 AS flow FROM raw_records") == [{"flow": 2}]
    waiting, now = measure_head(deployment.store), now_ms()
    assert [waiting.due(now + ms, 300) for ms in (0, 2 * HOUR_MS)] == [False, True]


def test_minutes_are_stored_only_for_a_device_that_sends_often_and_follow_corrections(stack):
    ledger, hour = Ledger(stack), (now_ms() // HOUR_MS - 3) * HOUR_MS
    records = [record_of(hour + 100 * n, {"a": n, "b": 1}) for n in range(hours.DENSE_RECORDS)]
    ledger.send([message_of("often", [*records, record_of(hour + 600_000, {"a": 1})])])
    ledger.send([message_of("seldom", records[:10])])
    ledger.check_through_compaction()
    assert stack.rows("SELECT DISTINCT device FROM minute_rollups") == [{"device": "often"}]
    changes = [record_of(hour + 500, {"a": 9999}), record_of(hour + 600_000, {"a": "gone"})]
    ledger.send([message_of("often", [*changes, record_of(hour + 50, {"a": -1})])])
    ledger.check_through_compaction()


def test_an_hour_whose_rows_expire_before_a_late_reading_is_compacted_loses_nothing(deployment):
    def hour_and_day():
        sql = "SELECT sum, count, min, max, last FROM {}"
        return {tuple(deployment.rows(sql.format(view))[0].values()) for view in ("rollup_1h", "rollup_1d")}

    hour = (now_ms() // HOUR_MS - 24 * 80) * HOUR_MS
    deployment.start_worker()
    deployment.send([("pump", hour + 1, {"flow": 1}), ("pump", hour + 3, {"flow": 4})])
    deployment.compact()
    deployment.send([("pump", hour + 2, {"flow": 8})])
    deployment.store.execute("ALTER TABLE raw_records DELETE WHERE number_1 = 1", mutations_sync=1)
    deployment.send([("pump", hour + 1, {"flow": 1})])
    deployment.compact()
    assert hour_and_day() == {(13, 3, 1, 8, 4)}
    deployment.send([("pump", hour + 1, {"flow": 1}), ("pump", hour + 3, {"flow": 5})])
    assert [row["reason"] for row in deployment.rows("SELECT reason FROM dead_letters")] == ["too_old"] * 3
    assert hour_and_day() == {(13, 3, 1, 8, 4)}


def test_a_latest_value_keeps_the_first_arrival_after_its_row_has_expired(deployment):
    worker, ts = deployment.start_worker(), now_ms() - 80 * DAY_MS
    deployment.send([("door", ts, {"state": "open"})])
    deployment.compact()
    worker.stop()
    deployment.store.execute("TRUNCATE TABLE raw_records")
    deployment.start_worker()
    deployment.send([("door", ts, {"state": "shut"})])
    for _ in range(2):
        assert deployment.rows("SELECT json FROM latest") == [{"json": '"open"'}]
        deployment.compact()
        deployment.store.execute("OPTIMIZE TABLE latest_values FINAL")


def test_a_stream_never_gets_a_value_that_was_never_the_latest(deployment):
    worker = deployment.start_worker()
    store, t0 = deployment.store, now_ms() - 60_000
    deployment.send([("pump", t0 + 10, {"level": 1})])
    deployment.compact()
    worker.stop()  # The next one does not know the latest value, so it marks a late reading "perhaps".
    deployment.start_worker()
    since = live.last_commits(store)
    deployment.send([("pump", t0 + 5, {"level": -1})])  # Late.
    upto = live.last_commits(store)
    deployment.send([("pump", t0 + 20, {"level": 2})])

    def moved():
        limits = live.Limits(1000, 1 << 20, 20)
        return live.moved_on_devices(store, [("default", "pump")], [], since, upto, limits).to_pylist()

    assert moved() == []
    segments.compact_segment(Claim(store).close_segment(everything=False))
    store.execute("OPTIMIZE TABLE latest_values FINAL")
    assert moved() == []


def test_a_slice_is_sized_by_what_late_readings_make_it_read_again(deployment, monkeypatch):
    hour, devices = (now_ms() // HOUR_MS - 3) * HOUR_MS, ("a", "b", "c")
    worker = deployment.start_worker()
    deployment.send([(device, hour + ms, {"flow": 1}) for device in devices for ms in range(1000)])
    deployment.compact()
    deployment.send([(device, hour + 5000, {"flow": 1}) for device in devices])
    worker.stop()
    monkeypatch.setattr(hours, "SLICE_NUMBERS", 1000)
    assert len(hours.list_touched_hours(Claim(deployment.store).close_segment(everything=True))) == 3


@pytest.mark.parametrize(
    ("numbers", "increase", "counter"),
    [
        ([18000, 18001, 0, 18002], 2, (0, 0)),
        ([100, 110, 3, 8], 18, (0, 0)),
        ([0, 0, 5, 7, 0], 2, (5, 7)),
    ],
)
def test_hours_keep_what_depends_on_order_whatever_the_arrival(deployment, numbers, increase, counter):
    hour = (now_ms() // DAY_MS - 1) * DAY_MS
    deployment.start_worker()
    readings = [("meter", hour + 1000 * (at + 1), {"kwh": number}) for at, number in enumerate(numbers)]
    for some in (readings[1::2], readings[::2]):
        deployment.send(some)
        deployment.compact()
    (row,) = deployment.rows("""
        SELECT first, first_ms, last, last_ms, integral, increase, counter_first, counter_last
        FROM hour_rollups FINAL
    """)
    edges = numbers[0], 1000, numbers[-1], 1000 * len(numbers)
    assert tuple(row.values()) == (*edges, 1000 * sum(numbers[:-1]), increase, *counter)


def test_readings_wait_while_the_head_is_full(deployment, monkeypatch):
    monkeypatch.setattr(head, "MAX_ROWS", 1)
    writer, rows = head.HeadWriter(deployment.store, 1, [0]), [head.head_rows(head.READING, 2, {})]
    writer.commit(rows)
    with pytest.raises(Unavailable, match="wait for compaction"):
        writer.commit(rows)
    deployment.compact()
    head.HeadWriter(deployment.store, 2, [0]).commit(rows)

"""The state manager's table: its view, the trim and the collector, on an injected clock."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.clock import now_ms
from pipeline.store import windows
from pipeline.store.head import READING, HeadWriter, head_rows
from pipeline.store.sql import windows as sql
from pipeline.store.sql.state import WITH_LIMITS
from tests.forgetting.support import count

MAX_DATA = 5


@pytest.fixture
def table(deployment):
    windows.publish_limits(deployment.store, MAX_DATA, 3600)
    return Table(deployment)


def key_list(keys):
    return "".join(f"{key}\n" for key in keys)


class Table:
    """Writes batches as a worker does, and remembers them."""

    def __init__(self, deployment):
        self.deployment, self.store, self.start_ms = deployment, deployment.store, now_ms() - 600_000
        self.head, self.events = HeadWriter(self.store, 1000, [0]), []
        self._chance, self._revisions = random.Random(1), {}

    def batch(self, size=60):
        rows = []
        for _ in range(size):
            device, ts = self._chance.choice("abc"), self.start_ms + self._chance.randrange(200)
            revision = self._revisions[device, ts] = self._revisions.get((device, ts), -1) + 1
            varies = device != "c"  # One device always sends the same keys.
            keys = [f"k{n}" for n in (1, 2, 3, 4) if self._chance.random() < 1 / n**2 or not varies]
            texts = {
                key: f'"{self._chance.random()}"' for key in keys if varies and self._chance.random() < 0.3
            }
            numbers = {key: self._chance.random() for key in keys if key not in texts}
            self.events += [(device, k, ts, revision, numbers.get(k, 0), texts.get(k, "")) for k in keys]
            lists = key_list(numbers), [*numbers.values()], key_list(texts), [*texts.values()]
            rows.append(("default", device, ts, revision, True, *lists))
        names = "org device ts revision is_recent number_keys numbers other_keys other_values"
        columns = dict(zip(names.split(), map(list, zip(*rows, strict=True)), strict=True))
        return [head_rows(READING, size, columns)]

    def insert(self, size=60):
        self.head.commit(self.batch(size))
        self.deployment.compact()

    def expected(self):
        series = {}
        for event in sorted(self.events):
            series.setdefault(event[:2], []).append(event)
        return [event for events in series.values() for event in events[-MAX_DATA:]]

    def shown(self):
        return self._read(sql.windows())

    def physical(self):
        return self._read(sql.held_events())

    def _read(self, source):
        columns = "device, key, toUnixTimestamp64Milli(ts), revision, value, text"
        query = f"{WITH_LIMITS} SELECT {columns} FROM ({source})"
        return sorted(tuple(row.values()) for row in self.store.rows(query))


def test_a_trim_cuts_the_physical_table_series_by_series(table):
    for _ in range(3):
        table.insert()
        table.insert()
        before = len(table.physical())
        assert table.shown() == table.expected() != table.physical()
        erased = windows.trim(table.store, now_ms())
        assert table.shown() == table.expected() == table.physical()
        assert erased == before - len(table.expected())


def parts(table):
    return {row["_part"] for row in table.store.rows("SELECT DISTINCT _part FROM recent_records")}


def test_a_trim_with_nothing_to_cut_only_notes_the_check(table):
    table.insert(MAX_DATA)
    before, now = parts(table), now_ms()
    assert windows.trim_is_due(table.store, now, 300)
    assert windows.trim(table.store, now) == 0
    assert [windows.trim_is_due(table.store, now + ms, 300) for ms in (299_999, 300_000)] == [False, True]
    assert parts(table) == before


def test_a_trim_frees_the_disk_of_partitions_that_are_mostly_erased(table):
    table.insert()
    table.start_ms += 200
    table.insert(1500)
    windows.trim(table.store, now_ms())
    assert table.store.rows("SELECT DISTINCT compaction FROM recent_records") == [{"compaction": 2}]
    assert count(table.deployment, "recent_records") == len(
        {(each[0], *each[2:4]) for each in table.expected()}
    )


@pytest.mark.parametrize(
    "statement", ["INSERT INTO surplus_events", "encoded_keys = ''", "encoded_keys = replace"]
)
def test_a_trim_that_dies_loses_nothing_and_the_next_one_finishes(table, statement, monkeypatch):
    execute = table.store.execute

    def dying(sql, *arguments, **settings):
        if statement in sql:
            raise SystemExit
        execute(sql, *arguments, **settings)

    table.insert()
    with monkeypatch.context() as patch:
        patch.setattr(table.store, "execute", dying)
        with pytest.raises(SystemExit):
            windows.trim(table.store, now_ms())
    assert table.shown() == table.expected()
    table.insert()
    windows.trim(table.store, now_ms())
    assert table.physical() == table.expected()


def test_trims_beside_each_other_and_beside_inserts_lose_nothing(table):
    def trim_until(inserting):
        while not inserting.done():
            windows.trim(table.store, now_ms())

    def insert():
        for _ in range(5):
            table.insert(30)
            assert table.shown() == table.expected()

    with ThreadPoolExecutor(3) as threads:
        inserting = threads.submit(insert)
        for task in [inserting, *(threads.submit(trim_until, inserting) for _ in range(2))]:
            task.result()
    windows.trim(table.store, now_ms())
    assert table.physical() == table.expected()


def test_the_collector_erases_by_age_alone_and_spares_history(table):
    table.insert()
    kept = sorted(event for event in table.events if event[2] >= table.start_ms + 100)
    assert windows.collect(table.store, table.start_ms + 100 + 3_600_000) == len(table.events) - len(kept)
    assert table.physical() == kept
    assert count(table.deployment, "messages") == 60


def test_the_view_hides_what_has_expired_before_it_is_collected(table):
    table.insert()
    windows.publish_limits(table.store, MAX_DATA, 60)
    assert (table.shown(), len(table.physical())) == ([], len(table.events))


def test_a_filter_on_the_view_reaches_the_index(table):
    table.insert()
    plan = table.store.rows("EXPLAIN indexes = 1 SELECT * FROM recent WHERE org = 'default' AND device = 'b'")
    assert any("Condition:" in row["explain"] and "device in ['b', 'b']" in row["explain"] for row in plan)

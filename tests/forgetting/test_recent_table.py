"""The state manager's table: its view, the trim and the collector, on an injected clock."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from pipeline.store.journal import READING, Journal, journal_rows

from pipeline.clock import now_ms
from pipeline.store import windows
from tests.forgetting.support import count

MAX_DATA = 5


@pytest.fixture
def table(deployment):
    windows.publish_limits(deployment.store, MAX_DATA, 3600)
    return Table(deployment)


class Table:
    """Writes batches as a worker does, and remembers them."""

    def __init__(self, deployment):
        self.deployment, self.store, self.start_ms = deployment, deployment.store, now_ms() - 600_000
        self.journal, self.events = Journal(self.store, 1000, [0]), []
        self._chance, self._revisions = random.Random(1), {}

    def batch(self, size=60):
        rows = []
        for _ in range(size):
            device, ts = self._chance.choice("abc"), self.start_ms + self._chance.randrange(200)
            revision = self._revisions[device, ts] = self._revisions.get((device, ts), -1) + 1
            keys = [key for key in (1, 2, 3, 4) if self._chance.random() < 1 / key**2]
            texts = {key: f'"{self._chance.random()}"' for key in keys if self._chance.random() < 0.3}
            numbers = {key: self._chance.random() for key in keys if key not in texts}
            self.events += [(device, k, ts, revision, numbers.get(k, 0), texts.get(k, "")) for k in keys]
            lists = [*numbers], [*numbers.values()], [*texts], [*map(str, texts)], [*texts.values()]
            rows.append(("default", device, ts, revision, True, *lists))
        names = "org device ts revision is_recent number_ids number_values other_ids other_keys other_values"
        columns = dict(zip(names.split(), map(list, zip(*rows, strict=True)), strict=True))
        return [journal_rows(READING, size, columns)]

    def insert(self, size=60):
        self.journal.commit(self.batch(size))

    def expected(self):
        series = {}
        for event in sorted(self.events):
            series.setdefault(event[:2], []).append(event)
        return [event for events in series.values() for event in events[-MAX_DATA:]]

    def shown(self):
        return self._read("kept_events")

    def physical(self):
        return self._read("""
            recent_records ARRAY JOIN key_ids AS key_id, arrayResize(numbers, length(key_ids)) AS value,
                arrayConcat(arrayMap(number -> '', numbers), texts) AS text
        """)

    def _read(self, source):
        sql = f"SELECT device, key_id, toUnixTimestamp64Milli(ts), revision, value, text FROM {source}"
        return sorted(tuple(row.values()) for row in self.store.rows(sql))


def test_a_trim_cuts_the_physical_table_series_by_series(table):
    for _ in range(3):
        table.insert()
        table.insert()
        before = len(table.physical())
        assert table.shown() == table.expected() != table.physical()
        erased = windows.trim(table.store, now_ms())
        assert table.shown() == table.expected() == table.physical()
        assert erased == before - len(table.expected())


def test_a_trim_with_nothing_to_cut_only_notes_the_check(table):
    table.insert(MAX_DATA)
    assert windows.trim(table.store, 123) == 0
    assert windows.last_check_ms(table.store) == 123
    assert count(table.deployment, "recent_records", "segment = 0") == MAX_DATA


def test_a_batch_that_is_repaired_shows_once(table):
    table.journal.write(table.batch())
    table.journal.spread(1000 << 32, repair=False)
    windows.trim(table.store, now_ms())
    table.journal.spread(1000 << 32, repair=True)
    assert table.shown() == table.expected()


@pytest.mark.parametrize("statement", ["INSERT INTO recent_records", "DROP PARTITION"])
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
        for _ in range(10):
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
    assert count(table.deployment, "raw") == 60


def test_the_view_hides_what_has_expired_before_it_is_collected(table):
    table.insert()
    windows.publish_limits(table.store, MAX_DATA, 60)
    assert (table.shown(), len(table.physical())) == ([], len(table.events))


def test_a_filter_on_the_view_reaches_the_index(table):
    table.insert()
    plan = table.store.rows("EXPLAIN indexes = 1 SELECT * FROM recent WHERE org = 'default' AND device = 'b'")
    assert any("Condition:" in row["explain"] and "device in ['b', 'b']" in row["explain"] for row in plan)

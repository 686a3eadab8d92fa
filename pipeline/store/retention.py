"""Free the disk of rows that have outlived their organisation's plan.

The views hide a row at its limit, and each table's TTL frees it at the level's own limit. Shorter plans are
in no TTL, because whoever may read a table may also read its definition. Their rows are deleted here.
"""

from pipeline.store.clickhouse import Store
from pipeline.store.erasing import erase, holds, wait_for_erasures
from pipeline.store.levels import LEVELS

_DAY_SECONDS = 86_400
_PLANS = """
    SELECT toString(org) AS id, JSONExtractInt(body, 'retention_days') AS days, at, sequence
    FROM facts FINAL WHERE kind = 'org' AND days > 0
"""
# Subqueries keep names and plans out of `system.mutations`. ClickHouse runs them when it rewrites a part, so
# an organisation whose plan was lengthened meanwhile is spared.
_HORIZONS = f"""
    SELECT id, greatest({{as_of:Int64}}, toInt64(toUnixTimestamp(at))) - {_DAY_SECONDS} * days AS horizon
    FROM ({_PLANS}) WHERE days < {{level_days:Int64}}
"""
_EXPIRED = f"""
    org IN (SELECT id FROM ({_HORIZONS})) AND toUnixTimestamp(%s) <= transform(
        org, ((SELECT (groupArray(id), groupArray(horizon)) FROM ({_HORIZONS})) AS plans).1, plans.2, 0
    )
"""

_RECOMPRESSION = "toDate(ts) + INTERVAL 2 DAY RECOMPRESS CODEC(ZSTD(1))"
_TTLS_OF_THE_MIGRATION = {
    "raw": "toDate(ts) + INTERVAL 92 DAY",
    "minutes": f"toDate(ts) + INTERVAL 33 DAY, {_RECOMPRESSION}",
    "hours": _RECOMPRESSION,
    "days": _RECOMPRESSION,
}


class ExpiredRows:
    """Applies the plans once a UTC day, and once more after one has changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._applied = 0, 0
        """The day's start, and the sequence number of the newest plan."""

    def erase(self, now_seconds: int) -> None:
        remove_plans_from_ttls(self._store)
        (newest,) = self._store.rows(f"SELECT max(sequence) AS change FROM ({_PLANS})")
        if newest["change"] and (due := (start_of_day(now_seconds), newest["change"])) != self._applied:
            erase_expired(self._store, start_of_day(now_seconds))
            self._applied = due


def start_of_day(now_seconds: int) -> int:
    """To erase as of this time, and not as of now, rewrites each part at most once a day."""
    return now_seconds - now_seconds % _DAY_SECONDS


def expiring(store: Store, org: str, before: int | None, after: int, now_seconds: int) -> dict[str, int]:
    """By level: the records or buckets that one retention shows and a shorter one would not."""
    counts = {}
    for level in LEVELS:
        rows = store.rows(
            f"""
            SELECT count() AS rows FROM {level.table} {"" if level.name == "raw" else "FINAL"}
            WHERE org = {{org:String}}
                AND toUnixTimestamp(ts) <= {{horizon:Int64}} AND toUnixTimestamp(ts) > {{shown:Int64}}
                AND (org, device, life) NOT IN (SELECT * FROM ended_lives)
            """,
            {
                "org": org,
                "horizon": level.horizon(after, now_seconds),
                "shown": level.horizon(before, now_seconds),
            },
        )
        counts[level.name] = rows[0]["rows"]
    return counts


def erase_expired(store: Store, as_of_seconds: int) -> None:
    """Returns once the rows that had expired by then are gone, so that a longer plan cannot show them."""
    remove_plans_from_ttls(store)
    for level in LEVELS:  # Behind a deletion that keeps failing, new ones would pile up.
        wait_for_erasures(store, level.table)
    for table in start_erasing_expired(store, as_of_seconds):
        wait_for_erasures(store, table)


def start_erasing_expired(store: Store, as_of_seconds: int) -> list[str]:
    """A plan that has changed since that time applies as of its change. Returns the tables concerned."""
    tables = []
    for level in LEVELS:
        times = {level.table: "ts"}
        if level.name == "hour":  # A fingerprint that outlived its hour would pass a reading off as stored.
            times = {"old_fingerprints": "toStartOfHour(ts)"} | times
        parameters = {"as_of": as_of_seconds, "level_days": level.most_days or 2**31}
        for table, time in times.items():
            if holds(store, table, _EXPIRED % time, parameters):
                erase(store, table, _EXPIRED % time, parameters)
                tables.append(table)
    return tables


def remove_plans_from_ttls(store: Store) -> None:
    """Release 0.1.0 wrote organisations' names and plans into these tables' TTLs and comments.

    Its processes do so again for as long as they run, so this cannot be a migration.
    """
    for row in store.rows(
        """
        SELECT name FROM system.tables WHERE database = currentDatabase() AND name IN {tables:Array(String)}
            AND (comment != '' OR engine_full LIKE '%transform(org%')
        """,
        {"tables": list(_TTLS_OF_THE_MIGRATION)},
    ):
        store.execute(
            f"ALTER TABLE {row['name']} MODIFY COMMENT '', MODIFY TTL {_TTLS_OF_THE_MIGRATION[row['name']]}",
            # Each part notes when its rows expire, and is dropped whole on the strength of that note.
            materialize_ttl_after_modify=1,
            alter_sync=0,
        )

"""Plans, compiled into each level's TTL.

Rows carry no retention of their own, so a plan can change without a rewrite. The views hide a row at its
limit, and the TTL frees it a day or two later. A table's comment says which plans its TTL was compiled from.
"""

from collections.abc import Mapping

import msgspec
from clickhouse_connect.driver.binding import format_query_value

from pipeline.store.clickhouse import Store
from pipeline.store.erasing import erase, holds, wait_for_erasures
from pipeline.store.levels import LEVELS, Level

_GRACE_DAYS = 2
_LAST_DAY = 49_000  # In 2104. A TTL past 2106 would wrap round to the past.
_RECOMPRESSION = "toDate(ts) + INTERVAL 2 DAY RECOMPRESS CODEC(ZSTD(1))"  # As the migration has it.
_EXPIRED = "org = {org:String} AND toUnixTimestamp(%s) <= {horizon:Int64}"


def expiring(store: Store, org: str, before: int | None, after: int, now_seconds: int) -> dict[str, int]:
    """By level: the records or buckets that one retention shows and a shorter one would not."""
    counts = {}
    for level in LEVELS:
        rows = store.rows(
            f"""
            SELECT count() AS rows FROM {level.table} {"" if level.name == "raw" else "FINAL"}
            WHERE {_EXPIRED % "ts"} AND toUnixTimestamp(ts) > {{shown:Int64}}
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


def erase_expired(store: Store, org: str, retention_days: int, now_seconds: int) -> None:
    """Returns once the rows that this retention hides are gone, so that a longer one cannot show them."""
    levels = [level for level in LEVELS if level.days(retention_days) != level.most_days]
    for table in [
        table for level in levels for table in _sweep(store, level, org, retention_days, now_seconds)
    ]:
        wait_for_erasures(store, table)


def compile_plans(store: Store, now_seconds: int, coming: Mapping[str, int | None] = {}) -> None:
    """Bring every TTL in line with the published plans, or with those `coming` in their place."""
    for level in LEVELS:
        # Read anew for each table: a TTL from stale plans could take rows that a longer plan has let in.
        compiled, plans = _compiled(store, level), {**_published(store), **coming}
        wanted = {
            org: days for org, days in sorted(plans.items()) if days and level.days(days) != level.most_days
        }
        if wanted == compiled:
            continue
        shortened = [org for org, days in wanted.items() if days < compiled.get(org, days + 1)]
        lengthened = any(days < wanted.get(org, days + 1) for org, days in compiled.items())
        stocked = [org for org in shortened if holds(store, level.table, "org = {org:String}", {"org": org})]
        for org in stocked:
            _sweep(store, level, org, wanted[org], now_seconds)
        comment = format_query_value(msgspec.json.encode(wanted).decode())
        store.execute(
            f"ALTER TABLE {level.table} MODIFY COMMENT {comment}, MODIFY TTL {_ttl(level, wanted)}",
            # Each part notes when its rows expire, and is dropped whole on the strength of that note.
            materialize_ttl_after_modify=int(lengthened or bool(stocked)),
            alter_sync=0,
            max_query_size=0,
        )


def _ttl(level: Level, days: Mapping[str, int]) -> str:
    kept = str(level.most_days or _LAST_DAY)
    if days:
        orgs, limits = format_query_value(list(days)), format_query_value(list(days.values()))
        kept = f"transform(org, {orgs}, {limits}, {kept})"
    expiry = f"toDate(toUInt16(least(toUInt16(toDate(ts)) + {kept} + {_GRACE_DAYS}, {_LAST_DAY})))"
    return expiry if level.name == "raw" else f"{expiry}, {_RECOMPRESSION}"


def _sweep(store: Store, level: Level, org: str, days: int, now_seconds: int) -> list[str]:
    """Start to erase what has expired, and return the tables concerned."""
    places = {level.table: _EXPIRED % "ts"}
    if level.name == "hour":  # A fingerprint that outlived its hour would pass a reading off as stored.
        places = {"old_fingerprints": _EXPIRED % "toStartOfHour(ts)"} | places
    parameters = {"org": org, "horizon": level.horizon(days, now_seconds)}
    tables = [table for table, where in places.items() if holds(store, table, where, parameters)]
    for table in tables:
        erase(store, table, places[table], parameters)
    return tables


def _published(store: Store) -> dict[str, int | None]:
    rows = store.rows("""
        SELECT org, JSONExtract(body, 'retention_days', 'Nullable(Int64)') AS days
        FROM facts FINAL WHERE kind = 'org'
    """)
    return {row["org"]: row["days"] for row in rows}


def _compiled(store: Store, level: Level) -> dict[str, int]:
    (row,) = store.rows(
        "SELECT comment FROM system.tables WHERE database = currentDatabase() AND name = {table:String}",
        {"table": level.table},
    )
    return msgspec.json.decode(row["comment"] or "{}", type=dict[str, int])

"""Which devices there are, and their latest values and attributes."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import pyarrow as pa

from pipeline.store.clickhouse import Store
from pipeline.store.reading import LIMITS, bounded_table

_PRESENCE = """
    SELECT device, toUnixTimestamp64Milli(last_seen) AS last_seen_ms,
        toBool(online_until > now64(3)) AS online
    FROM sightings FINAL WHERE org = {org:String}
"""
_MATCHING = f"""
    {_PRESENCE}
    AND (device, life) NOT IN (SELECT device, life FROM ended_lives WHERE org = {{org:String}})
    AND positionCaseInsensitiveUTF8(device, {{search:String}}) > 0
"""
_VALUES = {
    "telemetry": ("latest_values", "toInt64(bitShiftRight(rank, 21))"),
    "attributes": ("attribute_values", "toUnixTimestamp64Milli(ts)"),
}


class Presence(NamedTuple):
    device: str
    last_seen_ms: int
    online: bool


def presence(store: Store, org: str, device: str, life: int) -> Presence | None:
    sql = _PRESENCE + " AND device = {device:String} AND life = {life:UInt32}"
    rows = store.table(sql, {"org": org, "device": device, "life": life}, **LIMITS).to_pylist()
    return Presence(**rows[0]) if rows else None


def presences(store: Store, org: str, search: str, after: str, limit: int) -> list[Presence]:
    """In order of id, of the devices whose id holds `search` in any letter case."""
    sql = _MATCHING + " AND device > {after:String} ORDER BY org, device LIMIT {limit:UInt32}"
    table = store.table(sql, {"org": org, "search": search, "after": after, "limit": limit}, **LIMITS)
    return [Presence(**row) for row in table.to_pylist()]


def count(store: Store, org: str, search: str) -> tuple[int, int]:
    """How many devices match, and how many of them are online."""
    sql = f"SELECT count() AS devices, countIf(online) AS present FROM ({_MATCHING})"
    (row,) = store.rows(sql, {"org": org, "search": search}, **LIMITS)
    return row["devices"], row["present"]


def last_values(
    store: Store,
    kind: Literal["telemetry", "attributes"],
    org: str,
    lives: Mapping[str, int],
    key_ids: list[int] | None,
    max_bytes: int,
) -> pa.Table:
    """`device`, `key_id`, `ts`, `value` and `text` (JSON, or empty for a number), for each device's life."""
    table, ts = _VALUES[kind]
    sql = f"""
        SELECT device, key_id, {ts} AS ts, value, text FROM {table} FINAL
        WHERE org = {{org:String}} AND (device, life) IN {{lives:Array(Tuple(String, UInt32))}}
        {"" if key_ids is None else "AND key_id IN {key_ids:Array(UInt32)}"}
    """
    parameters = {"org": org, "lives": list(lives.items()), "key_ids": key_ids or []}
    return bounded_table(store, sql, parameters, max_bytes, **LIMITS)

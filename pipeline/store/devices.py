"""Which devices there are, and their latest values and attributes."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import pyarrow as pa

from pipeline.store.clickhouse import Store
from pipeline.store.reading import LIMITS, OF_DEVICE, bounded_table, of_keys
from pipeline.store.sql import devices
from pipeline.store.sql.deletions import NOT_DELETED
from pipeline.store.sql.state import WITH

_OF_ORG = "org = {org:String}"
_MATCHING = f"{_OF_ORG} AND positionCaseInsensitiveUTF8(device, {{search:String}}) > 0"
_PRESENCE = "device, toUnixTimestamp64Milli(last_seen) AS last_seen_ms, toBool(online) AS online"


class Presence(NamedTuple):
    device: str
    last_seen_ms: int
    online: bool


def presence(store: Store, org: str, device: str, incarnation: int) -> Presence | None:
    sql = f"{WITH} SELECT {_PRESENCE} FROM ({devices.presence(OF_DEVICE)})"
    rows = store.table(sql, {"org": org, "device": device, "incarnation": incarnation}, **LIMITS).to_pylist()
    return Presence(**rows[0]) if rows else None


def presences(store: Store, org: str, search: str, after: str, limit: int) -> list[Presence]:
    """In order of id, of the devices whose id holds `search` in any letter case."""
    following = f"{_MATCHING} AND device > {{after:String}} AND {NOT_DELETED}"
    # The page ends no later than that of the compacted devices, which spares reading the rest of the fleet.
    last = f"""(
        SELECT if(count() < {{limit:UInt32}}, unhex('FF'), max(device)) FROM (
            SELECT DISTINCT device FROM device_presence WHERE {following}
            ORDER BY device LIMIT {{limit:UInt32}}
        )
    )"""
    asked = {"org": org, "search": search, "after": after, "limit": limit}
    (end,) = store.rows(f"SELECT hex({last}) AS device", asked, **LIMITS)
    page = devices.presence(f"{following} AND device <= unhex({{end:String}})")
    sql = f"{WITH} SELECT {_PRESENCE} FROM ({page}) ORDER BY device LIMIT {{limit:UInt32}}"
    return [Presence(**row) for row in store.table(sql, asked | {"end": end["device"]}, **LIMITS).to_pylist()]


def count(store: Store, org: str, search: str) -> tuple[int, int]:
    """How many devices match, and how many of them are online."""
    matching = devices.presence(f"{_MATCHING} AND {NOT_DELETED}")
    sql = f"{WITH} SELECT count() AS devices, countIf(online) AS present FROM ({matching})"
    (row,) = store.rows(sql, {"org": org, "search": search}, **LIMITS)
    return row["devices"], row["present"]


def last_values(
    store: Store,
    kind: Literal["telemetry", "attributes"],
    org: str,
    incarnations: Mapping[str, int],
    keys: list[str],
    max_bytes: int,
) -> pa.Table:
    """`device`, `key`, `ts`, `value` and `text` (JSON, or empty for a number). No `keys` means all."""
    values = (devices.latest_values if kind == "telemetry" else devices.attributes)(
        f"{_OF_ORG} AND (device, incarnation) IN {{devices:Array(Tuple(String, UInt32))}}", of_keys(keys)
    )
    sql = f"{WITH} SELECT device, key, ms AS ts, value, text FROM ({values})"
    parameters = {"org": org, "devices": list(incarnations.items()), "keys": keys}
    return bounded_table(store, sql, parameters, max_bytes, **LIMITS)

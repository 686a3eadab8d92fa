"""What an organisation has used, and what of its messages was refused."""

from typing import Any

from pipeline.clock import DAY_MS
from pipeline.store.clickhouse import Store
from pipeline.store.reading import LIMITS

Position = tuple[int, int, int]
"""A message's arrival in epoch milliseconds, its partition and its offset."""


def usage_by_day(store: Store, org: str, from_ms: int, to_ms: int) -> list[dict[str, int]]:
    """Of the UTC days that the range touches, and on which something arrived."""
    sql = f"""
        SELECT toInt64(usage.day) * {DAY_MS} AS start, messages, data_points FROM usage
        WHERE org = {{org:String}} AND start + {DAY_MS} > {{from:Int64}} AND start < {{to:Int64}}
        ORDER BY start
    """
    return store.rows(sql, {"org": org, "from": from_ms, "to": to_ms}, **LIMITS)


def messages_since(store: Store, orgs: list[str], from_ms: int) -> dict[str, int]:
    sql = """
        SELECT org, sum(messages) AS total FROM usage
        WHERE org IN {orgs:Array(String)} AND day >= toDate(fromUnixTimestamp64Milli({from:Int64}, 'UTC'))
        GROUP BY org
    """
    return {row["org"]: row["total"] for row in store.rows(sql, {"orgs": orgs, "from": from_ms}, **LIMITS)}


def letters_by_reason(store: Store, org: str) -> dict[str, int]:
    sql = """
        SELECT reason, count() AS letters FROM dead_letters WHERE org = {org:String}
        GROUP BY reason ORDER BY letters DESC, reason
    """
    return {row["reason"]: row["letters"] for row in store.rows(sql, {"org": org}, **LIMITS)}


def letters_before(store: Store, org: str, reason: str, before: Position, limit: int) -> list[dict[str, Any]]:
    """Newest first. An empty reason stands for any."""
    sql = """
        SELECT letter_offset AS id, device, toUnixTimestamp64Milli(arrived_at) AS arrived_ms, reason, detail,
            records, partition, offset
        FROM dead_letters
        WHERE org = {org:String} AND {reason:String} IN ('', reason)
            AND (arrived_ms, partition, offset) < {before:Tuple(Int64, Int64, Int64)}
        ORDER BY arrived_at DESC, partition DESC, offset DESC LIMIT {limit:UInt32}
    """
    return store.rows(sql, {"org": org, "reason": reason, "before": before, "limit": limit}, **LIMITS)

"""What an organisation has used."""

from pipeline.clock import DAY_MS
from pipeline.store.clickhouse import Store
from pipeline.store.reading import LIMITS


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

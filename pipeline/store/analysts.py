"""The SQL for a role that reads one organisation.

The views run with their reader's rights, so the limit is a row policy on each table under them.
"""

from clickhouse_connect.driver.binding import format_query_value, quote_identifier

from pipeline.store.clickhouse import Store
from pipeline.store.views import VIEWS

_SHARED_TABLES = ("window_limits", "compaction_state", "device_purges")
_TABLES = (
    *("head", "raw_records", "minute_rollups", "hour_rollups", "partial_hours", "day_rollups"),
    *("latest_values", "attribute_values", "recent_records", "device_presence"),
    *("usage_counts", "dead_letter_index"),
)
_RECORDS_IN_VIEWS = "kind IN ('org', 'key', 'profile', 'deletion')"
_GRANTED = """
    SELECT table, if(
        countIf(startsWith(name, 'encoded_') AS encoded) = 0, '',
        concat('(', arrayStringConcat(groupArrayIf(name, NOT encoded), ', '), ')')
    ) AS columns
    FROM system.columns WHERE database = currentDatabase() AND table IN {tables:Array(String)}
    GROUP BY table ORDER BY table
"""


def analyst_role(store: Store, org: str) -> list[str]:
    """Each statement can be run again. The limits come first, so that stopping halfway shows nothing."""
    role, within = quote_identifier(f"{store.database}_analyst_{org}"), quote_identifier(store.database)
    own = f"org = {format_query_value(org)}"
    conditions = {"control_records": f"{own} AND {_RECORDS_IN_VIEWS}"} | dict.fromkeys(_TABLES, own)
    readable = store.rows(_GRANTED, {"tables": [*conditions, *_SHARED_TABLES, *VIEWS]})
    return [
        f"CREATE ROLE IF NOT EXISTS {role}",
        *(
            f"CREATE ROW POLICY OR REPLACE {role} ON {within}.{table} FOR SELECT USING {condition} TO {role}"
            for table, condition in conditions.items()
        ),
        f"REVOKE SELECT ON {within}.* FROM {role}",
        *(f"GRANT SELECT{row['columns']} ON {within}.{row['table']} TO {role}" for row in readable),
    ]

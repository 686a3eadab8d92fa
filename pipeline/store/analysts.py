"""The SQL for a role that reads one organisation.

The views run with their reader's rights, so the limit is a row policy on each table under them. A filter
around a view would not do: the views look keys up in a list of every key that their reader can see.
"""

from clickhouse_connect.driver.binding import format_query_value, quote_identifier

VIEWS = (
    *("messages", "readings", "latest", "attributes", "recent", "rollup_1m", "rollup_1h", "rollup_1d"),
    *("keys", "devices", "usage", "dead_letters"),
)
_INNER_VIEWS = ("key_names", "retentions", "ended_lives", "kept_raw", "kept_events")
_SHARED_TABLES = ("window_limits",)
_TABLES = (
    *("raw", "minutes", "hours", "days", "latest_values", "attribute_values", "recent_records"),
    *("sightings", "usage_counts", "letters"),
)
_FACTS_IN_VIEWS = "kind IN ('org', 'key', 'profile', 'deletion')"


def analyst_role(database: str, org: str) -> list[str]:
    """Each statement can be run again. The policies come first, so that stopping halfway shows nothing."""
    role, within = quote_identifier(f"{database}_analyst_{org}"), quote_identifier(database)
    own = f"org = {format_query_value(org)}"
    conditions = {"facts": f"{own} AND {_FACTS_IN_VIEWS}"} | dict.fromkeys(_TABLES, own)
    return [
        f"CREATE ROLE IF NOT EXISTS {role}",
        *(
            f"CREATE ROW POLICY OR REPLACE {role} ON {within}.{table} FOR SELECT USING {condition} TO {role}"
            for table, condition in conditions.items()
        ),
        *(
            f"GRANT SELECT ON {within}.{name} TO {role}"
            for name in (*conditions, *_SHARED_TABLES, *_INNER_VIEWS, *VIEWS)
        ),
    ]

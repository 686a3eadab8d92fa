"""What a database has."""

from pipeline.store.clickhouse import NO_SCHEMA, QueryFailed, Store


def table_names(store: Store) -> set[str]:
    """Views included. A database that does not exist has none."""
    try:
        rows = store.rows(
            "SELECT name FROM system.tables WHERE database = {database:String}", {"database": store.database}
        )
    except QueryFailed as failure:
        if failure.name not in NO_SCHEMA:
            raise
        return set()
    return {row["name"] for row in rows}

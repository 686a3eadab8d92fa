"""DuckDB, which sniffs separators and splits JSON arrays."""

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    """A connection that has the built-in extensions only, and never fetches another."""
    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    ).execute("SET enable_progress_bar = false")

"""The names of format 1's tables, and the steps that take them out of use and then off the disk."""

from pipeline.store.catalog import table_names
from pipeline.store.clickhouse import Store

MIGRATIONS = (
    *("0001_control", "0002_journal", "0003_history", "0004_devices"),
    *("0005_accounts", "0006_views", "0007_recent"),
)
ASIDE = "format_1_"
"""Begins the name of each table that lasts only as long as the upgrade."""
FACTS = f"{ASIDE}facts"

WRITTEN_BY_SET_UP = {"facts": "control_records", "journal": "head", "window_checks": "compaction_state"}
"""The tables that may have rows in a store that was never used, and their like in format 2."""

# The journal leads, and format 2 has none. So a rename that comes too late fails before it takes a new table.
_TABLES = (
    *("journal", "raw", "old_fingerprints", "minutes", "hours", "days", "sightings", "letters"),
    *("window_checks", "credentials", "checkpoints", "latest_values", "attribute_values", "usage_counts"),
    *("receipts", "window_limits", "recent_records", "purges"),
)
# The public views too, so that a store which lacks any of format 2's is seen to lack it.
_WITHOUT_DATA = (
    *("fill_raw", "fill_old_fingerprints", "fill_minutes", "fill_hours", "fill_days", "fill_ingest_numbers"),
    *("fill_latest_values", "fill_attribute_values", "fill_sightings", "fill_usage_counts", "fill_letters"),
    *("fill_receipts", "fill_recent_records", "ingest_numbers", "ingest"),
    *("key_names", "retentions", "ended_lives", "kept_raw", "kept_events"),
    *("messages", "readings", "latest", "attributes", "recent", "rollup_1m", "rollup_1h", "rollup_1d"),
    *("keys", "devices", "usage", "dead_letters"),
)


def remain(names: set[str]) -> bool:
    """Whether the store is in format 1, or its upgrade is unfinished."""
    return any(name == "facts" or name.startswith(ASIDE) for name in names)


def stop_old_writers(store: Store) -> None:
    """Each write of a batch looks its owner up in `facts`, so none can begin after this."""
    if "facts" in table_names(store):
        store.execute(f"RENAME TABLE facts TO {FACTS}")


def set_aside(store: Store) -> None:
    """Free the names that format 2 uses too."""
    present = table_names(store)
    if FACTS not in present:
        return
    for name in _WITHOUT_DATA:
        if name in present:
            store.execute(f"DROP TABLE IF EXISTS {name} SYNC")
    if renames := [f"{name} TO {ASIDE}{name}" for name in _TABLES if ASIDE + name not in present]:
        store.execute(f"RENAME TABLE {', '.join(renames)}")


def drop(store: Store) -> None:
    """The facts go first. Without them, `set_aside` knows that the tables it finds are the new ones."""
    for name in sorted(table_names(store), key=lambda name: name != FACTS):
        if name.startswith(ASIDE):
            store.execute(f"DROP TABLE IF EXISTS {name} SYNC", max_table_size_to_drop=0)

"""Erase or change rows in a table's files."""

import time

from pipeline.errors import Unavailable
from pipeline.store.clickhouse import Parameters, Store

_LONGEST_POLL_SECONDS = 1.0


def erase_and_wait(
    store: Store, table: str, where: str, parameters: Parameters, partition_id: str | None = None
) -> None:
    change_and_wait(store, table, "DELETE", where, parameters, partition_id)


def change_and_wait(
    store: Store, table: str, change: str, where: str, parameters: Parameters, partition_id: str | None = None
) -> None:
    """Have the parts that hold such rows rewritten. ClickHouse finishes this even across its own restart."""
    # Behind one that keeps failing, say for lack of space, retries would pile up until inserts are refused.
    _wait_for_mutations(store, table)
    scope = "" if partition_id is None else "IN PARTITION ID {partition_id:String}"
    store.execute(
        f"ALTER TABLE {table} {change} {scope} WHERE {where}",
        {**parameters, "partition_id": partition_id or ""},
        mutations_sync=0,
        allow_nondeterministic_mutations=1,
    )
    _wait_for_mutations(store, table)


def drop_partitions(store: Store, table: str, where: str) -> None:
    """For a table that is partitioned by a number, which `where` has as the text `partition`."""
    for row in store.rows(f"""
        SELECT DISTINCT partition_id FROM system.parts
        WHERE database = currentDatabase() AND table = '{table}' AND active AND rows > 0 AND {where}
    """):
        store.execute(
            f"ALTER TABLE {table} DROP PARTITION ID {{partition_id:String}}",
            row,
            max_partition_size_to_drop=0,
        )


def _wait_for_mutations(store: Store, table: str) -> None:
    """For those asked for so far. It polls, since one may outlast any request's timeout."""
    earlier, pause = _unfinished(store, table), 0.02
    while earlier:
        time.sleep(pause := min(2 * pause, _LONGEST_POLL_SECONDS))
        earlier &= _unfinished(store, table)


def holds(store: Store, table: str, where: str, parameters: Parameters) -> bool:
    return bool(store.rows(f"SELECT 1 FROM {table} WHERE {where} LIMIT 1", parameters))


def _unfinished(store: Store, table: str) -> set[str]:
    rows = store.rows(
        """
        SELECT mutation_id, latest_fail_reason FROM system.mutations
        WHERE database = currentDatabase() AND table = {table:String} AND NOT is_done
        """,
        {"table": table},
    )
    for row in rows:
        if reason := row["latest_fail_reason"]:
            raise Unavailable(f"ClickHouse cannot rewrite rows of {table} yet: {reason.splitlines()[0]}")
    return {row["mutation_id"] for row in rows}

"""Take rows out of a table's files."""

import time

from pipeline.errors import Unavailable
from pipeline.store.clickhouse import Parameters, Store

_LONGEST_POLL_SECONDS = 1.0


def erase(
    store: Store, table: str, where: str, parameters: Parameters, partition_id: str | None = None
) -> None:
    """Have the parts that hold such rows rewritten. ClickHouse finishes this even across its own restart."""
    scope = "" if partition_id is None else "IN PARTITION ID {partition_id:String}"
    store.execute(
        f"ALTER TABLE {table} DELETE {scope} WHERE {where}",
        {**parameters, "partition_id": partition_id or ""},
        mutations_sync=0,
        allow_nondeterministic_mutations=1,
    )


def erase_and_wait(
    store: Store, table: str, where: str, parameters: Parameters, partition_id: str | None = None
) -> None:
    # Behind one that keeps failing, say for lack of space, retries would pile up until inserts are refused.
    wait_for_erasures(store, table)
    erase(store, table, where, parameters, partition_id)
    wait_for_erasures(store, table)


def wait_for_erasures(store: Store, table: str) -> None:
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
            raise Unavailable(f"ClickHouse cannot erase rows of {table} yet: {reason.splitlines()[0]}")
    return {row["mutation_id"] for row in rows}

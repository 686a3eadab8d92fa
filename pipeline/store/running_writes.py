"""Wait for the statements that ClickHouse is still running, which it finds by their `log_comment`."""

import time

from pipeline.errors import Unavailable
from pipeline.store.clickhouse import Store

BATCH = "tidemark batch"
COMPACTION = "tidemark compaction"

_RUNNING = """
    SELECT query_id FROM system.processes
    WHERE Settings['log_comment'] = {comment:String} AND current_database = currentDatabase()
"""


def running_writes(store: Store, comment: str) -> set[str]:
    return {row["query_id"] for row in store.rows(_RUNNING, {"comment": comment})}


def wait_for_writes(store: Store, comment: str, seconds: float) -> None:
    """A statement reads no table before it is listed here. So a later one sees all earlier writes."""
    deadline, pause = time.monotonic() + seconds, 0.025
    earlier = running_writes(store, comment)
    while earlier:
        if time.monotonic() > deadline:
            raise Unavailable("ClickHouse is still running an earlier write")
        time.sleep(pause := min(2 * pause, 0.25))
        earlier &= running_writes(store, comment)

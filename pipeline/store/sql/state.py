"""Which rows are still the head's, and which have been compacted.

A query reads this once. ClickHouse fixes a table's parts when it meets its name, so each query names the head
first, then this state, then the other tables. It therefore finds every row on one side or the other, even
while a compaction moves it.
"""

from pipeline.store.sql.plans import PLANS

WITH = "WITH (SELECT (max(compacted), max(open_from), max(emptied)) FROM compaction_state) AS state"
WITH_LIMITS = f"""{WITH}, {PLANS} AS plans,
    (SELECT argMax((max_data, forget_seconds), set_at) FROM window_limits) AS window_limits
"""
"""For a query that also needs plans or the windows' limits. Others would lose milliseconds parsing them."""

COMPACTED, OPEN_FROM, EMPTIED = "state.1", "state.2", "state.3"

NEW = f"segment > {COMPACTED}"
"""The head's rows that no compaction has seen."""
UNMOVED = f"(segment > {EMPTIED} AND ({NEW} OR ts >= {OPEN_FROM}))"
"""A reading stays in the head until its hour has closed, so that the hour is worked out once."""
COMMITTED = f"compaction <= {COMPACTED}"
"""Leaves out the rows of a compaction that has not finished."""

DEVICE = "org, device, incarnation"

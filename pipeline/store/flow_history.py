"""Earlier versions of flows, and devices' earlier profiles. Processes keep only those in force in memory.

A flow's versions are numbered from 1 in the order of their events. Saving a control record twice leaves two
rows until they are merged, so every query counts an event once.
"""

from typing import Literal, NamedTuple

import pyarrow as pa

from pipeline.store.clickhouse import Store

_OF_FLOW = "FROM control_records WHERE kind = 'flow' AND org = {org:String} AND name = {name:String}"
_GIVEN_NAMES = "(org, name) IN (SELECT org, name FROM given)"


class SavedVersion(NamedTuple):
    sequence: int
    at_ms: int
    deleted: bool


def versions(store: Store, org: str, name: str, skipped: int, limit: int) -> list[SavedVersion]:
    """Oldest first, without the first `skipped`."""
    rows = store.rows(
        f"""
        SELECT sequence, toUnixTimestamp64Milli(at) AS at_ms, toBool(empty(body)) AS deleted {_OF_FLOW}
        ORDER BY number LIMIT 1 BY sequence LIMIT {{limit:UInt64}} OFFSET {{skipped:UInt64}}
        """,
        {"org": org, "name": name, "limit": limit, "skipped": skipped},
    )
    return [SavedVersion(**row) for row in rows]


def last_versions(store: Store, org: str, up_to: dict[str, int]) -> dict[str, tuple[int, int]]:
    """The number and time of each flow's last version up to a sequence number, if it has any."""
    given = pa.table({"name": list(up_to), "last": pa.array(up_to.values(), pa.uint64())})
    found = store.table(
        """
        SELECT name, uniqExact(sequence) AS version, toUnixTimestamp64Milli(max(at)) AS at_ms
        FROM control_records JOIN given USING (name)
        WHERE kind = 'flow' AND org = {org:String} AND name IN (SELECT name FROM given) AND sequence <= last
        GROUP BY name
        """,
        {"org": org},
        given,
    )
    return {row["name"]: (row["version"], row["at_ms"]) for row in found.to_pylist()}


def sources(store: Store, wanted: list[tuple[str, str, int]]) -> dict[int, str]:
    """By sequence number: the text of each organisation's flow of that name and sequence number."""
    orgs, names, sequences = zip(*wanted, strict=True)
    found = store.table(
        f"""
        SELECT sequence, body FROM control_records
        PREWHERE kind = 'flow' AND {_GIVEN_NAMES} AND sequence IN (SELECT sequence FROM given)
        LIMIT 1 BY sequence
        """,
        given=pa.table({"org": orgs, "name": names, "sequence": pa.array(sequences, pa.uint64())}),
    )
    return dict(zip(found["sequence"].to_pylist(), found["body"].to_pylist(), strict=True))


def in_force_at(store: Store, kind: Literal["flow", "profile"], asked: pa.Table) -> pa.Array:
    """For each `org`, `name` and `arrival_ms`: a device's profile, or a flow version's sequence number.

    It is empty or 0 where there was none. A change governs what arrives after it.
    """
    value = "body" if kind == "profile" else "if(empty(body), 0, sequence)"
    found = store.table(
        f"""
        WITH (SELECT min(arrival_ms) FROM given) AS first_ms, (SELECT max(arrival_ms) FROM given) AS last_ms
        SELECT changes.value AS value FROM given
        ASOF LEFT JOIN (
            -- Of the changes before the first arrival, only the last one matters.
            SELECT toString(control_records.org) AS owner, name, argMax({value}, sequence) AS value,
                assumeNotNull(greatest(toUnixTimestamp64Milli(at), first_ms - 1)) AS at_ms
            FROM control_records
            WHERE kind = {{kind:String}} AND {_GIVEN_NAMES} AND toUnixTimestamp64Milli(at) < last_ms
            GROUP BY owner, name, at_ms
        ) AS changes ON given.org = changes.owner AND given.name = changes.name AND arrival_ms > changes.at_ms
        ORDER BY place
        """,
        {"kind": kind},
        asked.append_column("place", pa.arange(0, len(asked))),
        join_use_nulls=0,
    )
    return found["value"].combine_chunks()

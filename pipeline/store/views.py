"""The views that analysts read. None shows a deleted device, or a row that is past its plan.

They hold no data, so they are in no numbered migration: `migrate` replaces each one whose text has changed.
"""

import hashlib

from pipeline.store.clickhouse import Store
from pipeline.store.sql import accounts, devices
from pipeline.store.sql.deletions import NOT_DELETED
from pipeline.store.sql.key_lists import NUMBERS, keys_of, unmarked
from pipeline.store.sql.plans import kept
from pipeline.store.sql.records import numbers, records
from pipeline.store.sql.rollups import FIGURES, buckets
from pipeline.store.sql.state import DEVICE, WITH_LIMITS
from pipeline.store.sql.windows import windows

SHOWN_RAW = f"age = 'raw' AND {kept('raw')} AND {NOT_DELETED}"
NUMBER_MAP = f"mapFromArrays({keys_of(unmarked('number_keys'))}, {NUMBERS})"
OTHER_MAP = f"mapFromArrays({keys_of('other_keys')}, other_values)"

_TYPED = "if(text = '', value, NULL) AS number, if(text = '', toString(value), text) AS json"
_MESSAGE = [
    DEVICE,
    "ts",
    "age",
    f"{NUMBER_MAP} AS numbers",
    f"{OTHER_MAP} AS others",
    "fingerprint",
    "revision",
]


def _values(query: str) -> str:
    return f"""
        SELECT org, device, key, fromUnixTimestamp64Milli(ms, 'UTC') AS ts, {_TYPED}
        FROM ({query}) WHERE {NOT_DELETED}
    """


def _rollup(level: str) -> str:
    return f"""
        SELECT org, device, key, start AS ts, {FIGURES}
        FROM ({buckets(level, by_place=True)}) WHERE {kept(level, "start")} AND {NOT_DELETED}
    """


VIEWS = {
    "messages": f"""
        SELECT org, device, ts, numbers, others, fingerprint, revision
        FROM ({records(_MESSAGE)}) WHERE {SHOWN_RAW}
    """,
    "readings": f"SELECT org, device, key, ts, value FROM ({numbers(by_place=True)}) WHERE {SHOWN_RAW}",
    "latest": _values(devices.latest_values()),
    "attributes": _values(devices.attributes()),
    "recent": f"SELECT org, device, key, ts, {_TYPED} FROM ({windows()}) WHERE {NOT_DELETED}",
    "rollup_1m": _rollup("minute"),
    "rollup_1h": _rollup("hour"),
    "rollup_1d": _rollup("day"),
    "keys": "SELECT org, name AS key, toUInt32(number) AS id FROM control_records FINAL WHERE kind = 'key'",
    "devices": f"""
        SELECT org, device, nullIf(profiles.profile, '') AS profile, last_seen, online
        FROM (SELECT * FROM ({devices.presence()}) WHERE {NOT_DELETED}) AS seen
        LEFT JOIN (
            SELECT org, name AS device, argMax(body, sequence) AS profile
            FROM control_records WHERE kind = 'profile' GROUP BY org, name
        ) AS profiles USING (org, device)
    """,
    "usage": f"SELECT org, day, messages, data_points FROM ({accounts.usage()})",
    "dead_letters": f"""
        SELECT org, device, arrived_at, reason, detail, partition, offset, records, letter_offset
        FROM ({accounts.dead_letters()})
        WHERE reason != '' AND written_at > now() - INTERVAL 14 DAY AND {NOT_DELETED}
    """,
}


def outdated_views(store: Store) -> list[str]:
    """The statements that bring the views up to date. Each view's comment is the hash of its text."""
    held = store.rows(
        "SELECT name, comment FROM system.tables WHERE database = {database:String}",
        {"database": store.database},
    )
    comments = {row["name"]: row["comment"] for row in held}
    digests = {
        name: hashlib.sha256((WITH_LIMITS + query).encode()).hexdigest() for name, query in VIEWS.items()
    }
    return [
        f"CREATE OR REPLACE VIEW {name} AS ({WITH_LIMITS} {VIEWS[name]}) COMMENT '{digest}'"
        for name, digest in digests.items()
        if comments.get(name) != digest
    ]

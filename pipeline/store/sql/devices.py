"""Latest values, attributes and presence. Each is the best of its candidates, so a repeat is harmless.

The `new_` functions give the head's candidates in the columns of their table, for reads and for compaction.
"""

from pipeline.store.sql.key_lists import EACH_VALUE, NUMBER_COLUMNS
from pipeline.store.sql.state import DEVICE, NEW

RANK = "toUInt64(toUnixTimestamp64Milli(ts) * 2097152 + 2097151 - least(revision, 2097151))"
"""`messages.latest_rule` as a number: the newest timestamp wins, and there the first to arrive."""
RANKED_MS = "toInt64(bitShiftRight(rank, 21))"

# As in the table `latest_values`.
_VERSION = f"""
    bitShiftLeft(toUInt128({RANKED_MS}), 85)
    + bitShiftLeft(toUInt128(bitNot(candidates.batch)), 21) + rank % 2097152
"""
_VALUES = f"{DEVICE}, batch, number_keys, {', '.join(NUMBER_COLUMNS)}, other_keys, other_values"


def new_latest_values(where: str) -> str:
    """Of the records that have the same keys, only the best one is taken apart."""
    best = ", ".join(
        f"argMax(new.{name}, new.rank) AS {name}"
        for name in (*NUMBER_COLUMNS, "other_values", "partition", "batch")
    )
    return f"""
        SELECT {DEVICE}, key, rank, value, text, partition, batch FROM (
            SELECT {DEVICE}, number_keys, other_keys, max(new.rank) AS rank, {best} FROM (
                SELECT {_VALUES}, partition, {RANK} AS rank FROM head
                WHERE kind = 'reading' AND moves_latest != 'no' AND {NEW} AND {where}
            ) AS new GROUP BY {DEVICE}, number_keys, other_keys
        ) {EACH_VALUE}
    """


def latest_values(where: str = "1", of_keys: str = "1", in_head: str = "1") -> str:
    """`DEVICE`, `key`, `ms`, `value`, `text` and the `batch` that brought it."""
    new = new_latest_values(f"{where} AND {in_head}")
    return f"""
        SELECT {DEVICE}, key, max({RANKED_MS}) AS ms, argMax(candidates.value,
            {_VERSION} AS version) AS value,
            argMax(candidates.text, version) AS text, argMax(candidates.partition, version) AS partition,
            argMax(candidates.batch, version) AS batch
        FROM ({new} UNION ALL SELECT * FROM latest_values WHERE {where}) AS candidates
        WHERE {of_keys} GROUP BY {DEVICE}, key
    """


def new_attributes(where: str) -> str:
    return f"""
        SELECT {DEVICE}, key,
            bitShiftLeft(toUInt256(toUnixTimestamp64Milli(arrived_at)), 128)
                + bitShiftLeft(toUInt256(batch), 64) + revision AS rank,
            ts, value, text
        FROM (SELECT {_VALUES}, ts, revision, arrived_at FROM head
        WHERE kind = 'attributes' AND {NEW} AND {where}) {EACH_VALUE}
    """


def attributes(where: str = "1", of_keys: str = "1") -> str:
    """`DEVICE`, `key`, `ms`, `value` and `text`."""
    return f"""
        SELECT {DEVICE}, key, toUnixTimestamp64Milli(argMax(ts, rank)) AS ms,
            argMax(candidates.value, rank) AS value, argMax(candidates.text, rank) AS text
        FROM ({new_attributes(where)} UNION ALL SELECT * FROM attribute_values WHERE {where}) AS candidates
        WHERE {of_keys} GROUP BY {DEVICE}, key
    """


def new_presence(where: str) -> str:
    """A reading shows that its device was there. Only other messages need a row of the kind `seen`."""
    return _last_seen(f"""
        SELECT {DEVICE}, arrived_at AS last_seen, online_seconds FROM head
        WHERE kind IN ('reading', 'seen') AND online_seconds > 0 AND {NEW} AND {where}
    """)


def presence(where: str = "1") -> str:
    """`DEVICE`, `last_seen` and `online`."""
    seen = _last_seen(f"{new_presence(where)} UNION ALL SELECT * FROM device_presence WHERE {where}")
    online = "last_seen + toIntervalSecond(online_seconds) > now64(3)"
    return f"SELECT {DEVICE}, last_seen, {online} AS online FROM ({seen})"


def _last_seen(candidates: str) -> str:
    return f"""
        SELECT {DEVICE}, max(seen.last_seen) AS last_seen,
            argMax(seen.online_seconds, seen.last_seen) AS online_seconds
        FROM ({candidates}) AS seen GROUP BY {DEVICE}
    """

"""Copy all that is not history."""

from pipeline.store.compaction.claims import Work
from pipeline.store.format_1.sources import WITH_KEYS, key_list, key_name, key_names, of_devices
from pipeline.store.format_1.tables import ASIDE, FACTS
from pipeline.store.sql.state import DEVICE

_SERIES = f"{DEVICE}, {key_name()}"
# By the table that takes it. Each is replacing, so a copy may be repeated. The others read the first.
_COPIES = {
    "control_records": f"SELECT * FROM {FACTS}",
    "credentials": f"""
        SELECT digest, id, org, scope, device, incarnation, created_at, revoked
        FROM {of_devices("credentials")}
    """,
    "latest_values": f"""
        {WITH_KEYS} SELECT {_SERIES}, rank, value, text, partition, batch
        FROM {of_devices("latest_values", final=True)}
    """,
    "attribute_values": f"""
        {WITH_KEYS} SELECT {_SERIES}, rank, ts, value, text FROM {of_devices("attribute_values", final=True)}
    """,
    "device_presence": f"""
        SELECT {DEVICE}, last_seen, dateDiff('second', last_seen, online_until)
        FROM {of_devices("sightings", final=True)}
    """,
    "usage_counts": f"""
        SELECT org, day, 0, sum(message_count), sum(point_count) FROM {ASIDE}usage_counts GROUP BY org, day
    """,
    "dead_letter_index": f"""
        SELECT {DEVICE}, arrived_at, partition, offset, reason, detail, records, letter_offset,
            written_at, batch
        FROM {of_devices("letters", final=True)}
    """,
    **{
        table: f"SELECT * FROM {ASIDE}{table} FINAL" for table in ("receipts", "checkpoints", "window_limits")
    },
    "device_purges": f"SELECT * FROM {ASIDE}purges FINAL",
}


def copy_small_tables(work: Work) -> None:
    for table, query in _COPIES.items():
        work.claim.insert(table, query)


def copy_windows(work: Work, where: str) -> None:
    work.claim.insert(
        "recent_records",
        f"""
        {WITH_KEYS} SELECT {work.segment}, {DEVICE}, ts, revision, {key_list(key_names("key_ids"))},
            numbers, texts
        FROM {of_devices("recent_records", where, final=True)}
        """,
    )

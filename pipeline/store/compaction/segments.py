"""All that a closed segment holds apart from history. Each insert may be repeated, except that of windows."""

from pipeline.store.compaction.claims import Work
from pipeline.store.sql import accounts, devices, windows
from pipeline.store.sql.deletions import NEVER_DELETED
from pipeline.store.sql.state import COMPACTED, DEVICE

_IN_ORDER = (
    f"ORDER BY kind, {DEVICE}, ts"  # To merge the head's parts costs half as much as to sort their rows.
)


def compact_segment(work: Work) -> None:
    closed = work.closed
    of_devices = {
        "latest_values": devices.new_latest_values(closed),
        "attribute_values": devices.new_attributes(closed),
        "device_presence": devices.new_presence(closed),
        "recent_records": f"SELECT {work.segment}, * FROM ({windows.new_recent_records(closed)} {_IN_ORDER})",
        "dead_letter_index": accounts.new_dead_letters(closed),
    }
    others = {
        "usage_counts": f"SELECT * FROM ({accounts.usage(in_head=closed)}) WHERE segment > {COMPACTED}",
        "receipts": accounts.new_receipts(closed),
        "checkpoints": accounts.new_checkpoints(closed),
    }
    for table, query in of_devices.items():
        work.claim.insert(table, f"SELECT * FROM ({query}) WHERE {NEVER_DELETED}")
    for table, query in others.items():
        work.claim.insert(table, query)

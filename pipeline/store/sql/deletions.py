"""Leave out the rows of deleted devices."""

_DELETED = "SELECT org, name, toUInt32(number) FROM control_records WHERE kind = 'deletion'"
_UNPURGED = f"{_DELETED} AND sequence > (SELECT max(through) FROM device_purges WHERE stage = 'done')"

NEVER_DELETED = f"(org, device, incarnation) NOT IN ({_DELETED})"
"""For writes."""
NOT_DELETED = f"((SELECT count() FROM ({_UNPURGED})) = 0 OR (org, device, incarnation) NOT IN ({_UNPURGED}))"
"""For reads, which need not look at any device while no deletion waits for its purge."""

"""Each organisation's retention. Unlike a join, `transform` leaves filters free to reach the index."""

from pipeline.store.levels import FOR_EVER_DAYS, MINUTE_DAYS, RAW_DAYS

_DEFAULT_DAYS = {"raw": RAW_DAYS, "minute": MINUTE_DAYS, "hour": FOR_EVER_DAYS, "day": FOR_EVER_DAYS}

# Only the plans that differ from the default. The first entry is there because `transform` needs one.
PLANS = f"""(
    SELECT (
        [''] || groupArray(toString(org)), [0] || groupArray(least(raw_days, days)),
        [0] || groupArray(least({MINUTE_DAYS}, days)), [0] || groupArray(days)
    ) FROM (
        SELECT org, ifNull(JSONExtract(body, 'retention_days', 'Nullable(Int32)'), {FOR_EVER_DAYS}) AS days,
            ifNull(JSONExtract(body, 'raw_days', 'Nullable(Int32)'), {RAW_DAYS}) AS raw_days
        FROM control_records FINAL WHERE kind = 'org'
    ) WHERE days != {FOR_EVER_DAYS} OR raw_days != {RAW_DAYS}
)"""
_PLACES = {"raw": 2, "minute": 3, "hour": 4, "day": 4}


def days(level: str, plans: str = "plans") -> str:
    """How long the level lasts for a row's `org`. It is a constant while all plans are the default."""
    default = _DEFAULT_DAYS[level]
    looked_up = f"transform(org, {plans}.1, {plans}.{_PLACES[level]}, toInt32({default}))"
    return f"if(length({plans}.1) = 1, {default}, {looked_up})"


def kept(level: str, time: str = "ts") -> str:
    """Hides a row that has expired, and waits for its TTL."""
    return f"{time} >= toDateTime(greatest(toInt64(now()) - 86400 * toInt64({days(level)}) + 1, 0))"


def raw_row_days(plans: str = "plans") -> str:
    """How long a raw row stays on disk, from its timestamp.

    Minutes are read from it, so it lasts at least as long as they do. An old one lasts that long from the day
    on which it was stored, so that it is known when it comes again.
    """
    late_days = "if(age = 'old', greatest(stored_on - toDate(ts), 0), 0)"
    longer = f"greatest({days('raw', plans)}, {days('minute', plans)})"
    return f"least({late_days} + {longer}, {days('hour', plans)})"

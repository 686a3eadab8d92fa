"""Every Prometheus metric. No label names a device, a key or an organisation."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from pipeline.messages.limits import Reason

disable_created_metrics()  # type: ignore[no-untyped-call]

WORKER = CollectorRegistry()
ProcessCollector(registry=WORKER)
API = CollectorRegistry()
ProcessCollector(registry=API)

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_DELAY_SECONDS = (0.1, 0.25, 0.5, 1, 1.5, 2, 5, 15, 60, 300, 3600, 86400)


def _counter(name: str, meaning: str, *labels: str, registry: CollectorRegistry = WORKER) -> Counter:
    return Counter(f"tidemark_{name}", meaning, labels, registry=registry)


def _gauge(name: str, meaning: str, *labels: str, registry: CollectorRegistry = WORKER) -> Gauge:
    return Gauge(f"tidemark_{name}", meaning, labels, registry=registry)


def _histogram(
    name: str,
    meaning: str,
    *labels: str,
    buckets: tuple[float, ...] = _SECONDS,
    registry: CollectorRegistry = WORKER,
) -> Histogram:
    return Histogram(f"tidemark_{name}", meaning, labels, buckets=buckets, registry=registry)


messages = _counter("messages", "Messages accepted from devices and committed.")
stored_points = _counter("stored_points", "Data points added to the store.")
duplicates = _counter("duplicates", "Records dropped as duplicates. A rise means that devices are resending.")
skipped_values = _counter("skipped_values", "Nulls, NaNs and infinities left out of records.")
skipped_keys = _counter("skipped_keys", "Values left out because their key is past the plan's max_keys.")
dead_letters = _counter(
    "dead_letters", "Dead letters written. A rise means that data is being refused.", "reason"
)
forwarded = _counter(
    "forwarded_messages", "Messages sent on to their home: a producer uses another partitioner."
)
expired_offsets = _counter("expired_offsets", "Offsets that Kafka deleted unread. Any rise is lost data.")
retries = _counter("retries", "Times that the worker waited for Kafka or ClickHouse, then began again.")
rebalances = _counter(
    "rebalances", "Assignments received. A steady rise means that a worker keeps dropping out."
)
head_rows = _gauge(
    "head_rows", "Rows in the head, as the worker that compacts last saw them; 0 on the others."
)
compaction_duration = _histogram(
    "compaction_duration_seconds", "Time that a compaction of the head takes.", buckets=_DELAY_SECONDS
)
compaction_failures = _counter(
    "compaction_failures",
    "Compactions that failed. While they keep failing, the head grows and reads slow down.",
)
lag_messages = _gauge("lag_messages", "Offsets in Kafka past the last committed one.", "partition")
lag_seconds = _gauge(
    "lag_seconds", "How long ago the oldest uncommitted message arrived, at most.", "partition"
)
orgs_behind = _gauge(
    "organisations_behind", "Organisations whose messages need too much time or memory to keep up."
)
insert_duration = _histogram("insert_duration_seconds", "Time to write and commit a batch in ClickHouse.")
stage_duration = _histogram("stage_duration_seconds", "Time that a batch spends in each stage.", "stage")
store_delay = _histogram(
    "store_delay_seconds", "From arrival to commit, for each batch's oldest message.", buckets=_DELAY_SECONDS
)
table_bytes = _gauge("table_bytes", "About how much memory latest values and windows take.")
table_evictions = _counter(
    "table_evictions",
    "Times that an organisation was dropped from memory for room. ClickHouse then answers for it.",
)
window_events = _gauge("window_events", "Recent events held in memory.")
window_series = _gauge("window_series", "Series that have a recent event in memory.")
erased_events = _counter(
    "erased_events", "Recent events erased, from memory or the database, by count or age.", "place", "by"
)
collector_success = _gauge(
    "collector_last_success_timestamp_seconds", "When this worker last collected the database; 0 if never."
)
deletions_pending = _gauge("deletions_pending", "Deleted devices whose bytes are still on disk.")
deletions_completed = _counter("deletions_completed", "Deleted devices whose bytes have left the disk.")
oldest_deletion = _gauge("oldest_pending_deletion_seconds", "The age of the oldest pending deletion.")

http_requests = _counter(
    "http_requests", "Requests answered, by route template.", "route", "method", "status", registry=API
)
http_duration = _histogram(
    "http_request_duration_seconds", "Time to the start of an answer.", "route", "method", registry=API
)
share_refusals = _counter(
    "share_refusals",
    "Requests refused because their organisation had its share of something in this process.",
    "resource",
    registry=API,
)
watchers = _gauge("watchers", "Live streams that are open.", registry=API)

for _place in ("memory", "database"):
    for _by in ("count", "age"):
        erased_events.labels(_place, _by)
for _reason in Reason:
    dead_letters.labels(_reason)

"""The traffic that benchmarks send."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.clock import SECOND_MS, now_ms
from pipeline.ingest.fleet import Fleet

DEVICES = 10_000
MESSAGES = 2_000_000
SPAN_SECONDS = 2000
"""Within forgetTime, so that every reading goes through the windows."""

_CHUNK = 20_000


def fleet_backlog(
    readings: int,
    devices: int = DEVICES,
    *,
    resends: float = 0.01,
    span_seconds: int = SPAN_SECONDS,
    age_seconds: int = 0,
) -> Iterator[pa.RecordBatch]:
    """8 numbers and 1 text a message, with 1% late."""
    fleet, span_ms = Fleet(devices, resends=resends), span_seconds * SECOND_MS
    start_ms = now_ms() - age_seconds * SECOND_MS - span_ms
    for done in range(0, readings, _CHUNK):
        upto = min(done + _CHUNK, readings)
        yield fleet.messages(upto - done, *(start_ms + span_ms * at // readings for at in (done, upto)))
    yield fleet.stragglers()


def among_orgs(batches: Iterator[pa.RecordBatch], orgs: list[str]) -> Iterator[pa.RecordBatch]:
    """The same messages, with the devices shared out among the organisations."""
    for batch in batches:
        number = pc.utf8_slice_codeunits(batch["device"], len("pump-")).cast(pa.int64())
        yield batch.set_column(0, batch.field(0), pa.array(orgs).take(np.asarray(number) % len(orgs)))

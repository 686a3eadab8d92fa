"""The fleet's messages, as they happen or as history, and the same messages as a table."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from pipeline.clock import SECOND_MS, now_ms
from pipeline.ingest.fleet import Fleet

NUMBERS = ("temperature", "humidity", "pressure", "voltage", "current", "power", "rssi", "battery")
TEXT = "status"
KEY = "temperature"
"""The one that questions are about."""

TICKS_A_SECOND = 10
_CHUNK = 20_000


@dataclass(frozen=True)
class Shape:
    devices: int
    period_seconds: int
    live: bool


@dataclass(frozen=True)
class Span:
    start_ms: int
    end_ms: int
    """The first millisecond after it."""


def history(shape: Shape, span: Span) -> Iterator[pa.RecordBatch]:
    """Oldest first. Every chunk is whole rounds of the fleet, so a device's readings are evenly spaced."""
    fleet, period_ms = Fleet(shape.devices), shape.period_seconds * SECOND_MS
    step_ms = max(_CHUNK // shape.devices, 1) * period_ms
    for start_ms in range(span.start_ms, span.end_ms, step_ms):
        end_ms = min(start_ms + step_ms, span.end_ms)
        yield fleet.messages((end_ms - start_ms) // period_ms * shape.devices, start_ms, end_ms)
    yield fleet.stragglers()


def as_it_happens(fleet: Fleet, shape: Shape, seconds: int, ticks_a_batch: int) -> Iterator[pa.RecordBatch]:
    """Yields each batch once its time has passed. A slow reader gets the same messages, later."""
    start_ms, tick_ms = now_ms(), SECOND_MS // TICKS_A_SECOND

    def taken_before(tick: int) -> int:
        return tick * shape.devices // (shape.period_seconds * TICKS_A_SECOND)

    waiting = []
    for tick in range(seconds * TICKS_A_SECOND):
        end_ms = start_ms + (tick + 1) * tick_ms
        waiting.append(fleet.messages(taken_before(tick + 1) - taken_before(tick), end_ms - tick_ms, end_ms))
        if len(waiting) == ticks_a_batch:
            time.sleep(max(end_ms - now_ms(), 0) / SECOND_MS)
            yield pa.concat_batches(waiting)
            waiting = []
    yield pa.concat_batches([*waiting, fleet.stragglers()])


def as_table(messages: pa.RecordBatch) -> pl.DataFrame:
    """A row for each of one or more messages, with `device`, `ts` in milliseconds and a column a key."""
    records = messages["records"].flatten()
    numbers = records.field("numbers")
    # Every record has the same keys in the same order.
    keys = [key for key, _ in numbers[0].as_py()]
    values = _items(numbers).to_numpy().reshape(len(messages), len(keys))
    return pl.DataFrame(
        {
            "device": messages["device"],
            "ts": records.field(0).cast(pa.int64()),
            TEXT: _items(records.field("texts")),
            **dict(zip(keys, values.T, strict=True)),
        }
    )


def _items(maps: pa.MapArray) -> pa.Array:
    """`items` alone would also give those of the rows that a slice leaves out."""
    return maps.items[maps.offsets[0].as_py() : maps.offsets[-1].as_py()]

"""A made-up fleet of pumps, whose readings follow the day and whose network is not perfect."""

import numpy as np
import pyarrow as pa

from pipeline.clock import DAY_MS, HOUR_MS
from pipeline.columns import Floats, Ints, blanks
from pipeline.messages.avro.wire import ARROW_SCHEMA

_RECORD = ARROW_SCHEMA.field("records").type.value_type
_STATES = pa.array(["running", "idle", "fault"])
_FAULT_SHARE = 0.002


class Fleet:
    """Devices report in turn. A share of messages is sent twice, and a share is held up for a while."""

    def __init__(
        self, devices: int, org: str = "default", *, resends: float = 0.01, late: float = 0.01, seed: int = 0
    ) -> None:
        self._org, self._resends, self._late = org, resends, late
        self._random = np.random.default_rng(seed)
        self._names = pa.array([f"pump-{number:0{len(str(devices - 1))}}" for number in range(devices)])
        self._character = self._random.random((3, devices))
        self._turn = 0
        self._waiting = pa.RecordBatch.from_pylist([], ARROW_SCHEMA)

    def messages(self, count: int, start_ms: int, end_ms: int) -> pa.RecordBatch:
        """What arrives while the fleet takes `count` readings between these times."""
        device = (self._turn + np.arange(count)) % len(self._names)
        self._turn += count
        taken = self._readings(device, start_ms + np.arange(count) * (end_ms - start_ms) // max(count, 1))
        luck = self._random.random(count)
        held, repeated = luck < self._late, luck > 1 - self._resends
        # Each waiting message gets through at an even chance, and behind newer ones.
        through = self._random.random(len(self._waiting)) < 0.5
        arriving = pa.concat_batches([taken.filter(~held), self._waiting.filter(through)])
        self._waiting = pa.concat_batches([self._waiting.filter(~through), taken.filter(held | repeated)])
        return arriving

    def stragglers(self) -> pa.RecordBatch:
        """All that is still held up."""
        waiting, self._waiting = self._waiting, self._waiting[:0]
        return waiting

    def _readings(self, device: Ints, ts: Ints) -> pa.RecordBatch:
        size, site, phase = self._character[:, device]
        daylight = np.sin(2 * np.pi * (ts / DAY_MS - 0.375))
        demand = np.sin(2 * np.pi * (ts / (HOUR_MS * (2 + 3 * site)) + phase))
        running = demand > -0.85

        def noise(spread: float) -> Floats:
            return self._random.normal(0, spread, len(ts))

        voltage = 229 + 3 * site - 1.5 * demand + noise(0.3)
        current = np.where(running, (2 + 6 * size) * (1 + 0.3 * demand) + noise(0.03), 0.05)
        numbers = {
            "temperature": np.round(19 + 6 * site + 4 * daylight + 0.5 * current + noise(0.1), 1),
            "humidity": np.round(45 + 20 * size - 10 * daylight + noise(0.3), 1),
            "pressure": np.round(np.where(running, 3 + 2 * size + 0.6 * demand, 1) + noise(0.02), 2),
            "voltage": np.round(voltage, 1),
            "current": np.round(current, 2),
            "power": np.round(0.92 * voltage * current),
            "rssi": np.round(-55 - 30 * phase + noise(1.5)),
            "battery": np.round(100 - 80 * ((ts / (30 * DAY_MS) + phase) % 1)),
        }
        state = np.where(self._random.random(len(ts)) < _FAULT_SHARE, 2, np.where(running, 0, 1))
        values = pa.array(np.column_stack(list(numbers.values())).ravel())
        maps = {
            "numbers": same_keys(list(numbers), values),
            "texts": same_keys(["status"], _STATES.take(state)),
        }
        return telemetry(pa.repeat(self._org, len(ts)), self._names.take(device), ts, maps)


def same_keys(keys: list[str], values: pa.Array) -> pa.MapArray:
    """One map for each run of `len(keys)` values."""
    offsets = np.arange(0, len(values) + 1, len(keys), dtype=np.int32)
    return pa.MapArray.from_arrays(offsets, pa.array(keys).take(np.arange(len(values)) % len(keys)), values)


def telemetry(org: pa.Array, device: pa.Array, ts: Ints, maps: dict[str, pa.MapArray]) -> pa.RecordBatch:
    """Messages that share the records, one for each of `ts`, out evenly."""

    def filled(field: pa.Field, count: int) -> pa.Array:
        return maps[field.name].cast(field.type) if field.name in maps else blanks(field.type, count)

    columns = [pa.array(ts, _RECORD[0].type), *(filled(field, len(ts)) for field in _RECORD.fields[1:])]
    offsets = np.linspace(0, len(ts), len(device) + 1).round().astype(np.int32)
    records = pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(columns, fields=_RECORD.fields))
    metadata = filled(ARROW_SCHEMA.field("metadata"), len(device))
    return pa.record_batch(
        [org, device, pa.repeat("telemetry", len(device)), records, metadata], ARROW_SCHEMA
    )

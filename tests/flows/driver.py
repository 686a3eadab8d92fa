"""Runs the engine as a worker does, on plain readings, and keeps latest values between batches."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline import flows
from pipeline.messages.avro.wire import ARROW_SCHEMA
from pipeline.messages.limits import Reason
from pipeline.messages.validate import validate
from pipeline.messages.values import record_of

T0 = 1_790_000_000_000


@dataclass
class Reading:
    values: dict
    ts: int = T0
    device: str = "d"
    kind: str = "telemetry"
    metadata: dict = field(default_factory=dict)
    storable: bool = True


class Outcome(NamedTuple):
    saved_as: str | None = None
    values: dict | None = None
    error: str | None = None


def values_of(records):
    values = [{} for _ in range(len(records))]
    keys = records.keys.to_pylist()
    assert len(set(keys)) == len(keys)
    assert (records.numbers.value.type, records.others.value.type) == (pa.float64(), pa.string())
    for points, decode in ((records.numbers, float), (records.others, json.loads)):
        assert (np.diff(points.record) >= 0).all()
        for row, key, value in zip(points.record, points.key, points.value.to_pylist(), strict=True):
            values[row].setdefault(keys[key], []).append(decode(value))
    return values


class Driver:
    def __init__(self, source, capped=()):
        self.flow = flows.parse(source)
        self.capped = capped
        self.latest = {}
        self.stored = set()
        self.skipped_values = 0

    def batch(self, readings):
        """The engine's input, and each reading's identity."""
        rows = [
            {
                "org": "o",
                "device": r.device,
                "kind": r.kind,
                "metadata": r.metadata,
                "records": [record_of(r.ts, r.values)],
            }
            for r in readings
        ]
        messages = pa.RecordBatch.from_pylist(rows, ARROW_SCHEMA)
        valid = validate(messages, np.full(len(rows), 2 * T0))
        assert not valid.refused
        identities = [(r.device, r.ts, int(f)) for r, f in zip(readings, valid.fingerprint, strict=True)]
        fresh = np.array([i for i, identity in enumerate(identities) if identity not in self.stored], int)
        devices, twins = {}, {}
        return identities, flows.FlowInput(
            records=valid.records.take(fresh),
            messages=messages,
            device=np.array([devices.setdefault(readings[i].device, len(devices)) for i in fresh], int),
            twin=np.array([twins.setdefault(identities[i], len(twins)) for i in fresh], int),
            storable=np.array([readings[i].storable for i in fresh], bool),
            latest={key: self._latest(devices, key) for key in self.flow.latest_keys},
            capped={key: np.ones(len(devices), bool) for key in self.flow.latest_keys if key in self.capped},
        )

    def send(self, readings):
        identities, batch = self.batch(readings)
        output = flows.run(self.flow, batch)
        self.skipped_values += output.skipped_values
        assert all(refusal.reason is Reason.FLOW_ERROR for refusal in output.refused)
        errors = {refusal.message: refusal.detail for refusal in output.refused}
        assert len(errors) == len(output.refused)
        outcomes = [Outcome("duplicate")] * len(readings)
        for i, saved, found in zip(
            output.records.message, output.saved_as, values_of(output.records), strict=True
        ):
            if identities[i] in self.stored:
                continue
            if not saved:
                outcomes[i] = Outcome(error=errors.get(i))
                continue
            assert i not in errors
            values = {key: value for key, (value,) in found.items()}
            outcomes[i] = Outcome(flows.Saved(saved).name.lower(), values)
            if saved == flows.Saved.TELEMETRY and readings[i].storable:
                self._store(identities[i], values)
        return outcomes

    def _store(self, identity, values):
        self.stored.add(identity)
        device, ts, _ = identity
        for key, value in values.items():
            if key not in self.capped and ts > self.latest.get((device, key), (-1, None))[0]:
                self.latest[device, key] = ts, value

    def _latest(self, devices, key):
        found = [self.latest.get((device, key), (-1, None)) for device in devices]
        texts = [None if v is None or type(v) is float else as_json(v) for _, v in found]
        return flows.Latest(
            np.array([ts for ts, _ in found], np.int64),
            np.array([v if type(v) is float else np.nan for _, v in found], float),
            pa.array(texts, pa.string()),
        )


def as_json(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def flow_of(*steps):
    return json.dumps({"steps": steps})


def series(*values, device="d"):
    """One reading a second."""
    return [Reading(each, T0 + 1000 * i, device) for i, each in enumerate(values)]


def through(steps, *values):
    """What becomes of each of these records in a flow of these steps and a save."""
    return Driver(flow_of(*steps, "save_telemetry")).send(series(*values))

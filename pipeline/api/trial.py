"""A flow's test run on one message, against what the store holds of its device. It only reads."""

from dataclasses import replace
from itertools import count
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import flows
from pipeline.batch.ages import ages
from pipeline.batch.duplicates import after_a_twin, precedents, twins
from pipeline.batch.senders import Senders, senders_of
from pipeline.clock import now_ms
from pipeline.control.state import ControlState
from pipeline.errors import Refused
from pipeline.flows import Flow, FlowInput, Latest
from pipeline.gateway import payloads
from pipeline.messages.avro.wire import ARROW_SCHEMA
from pipeline.messages.validate import validate
from pipeline.store import lookups
from pipeline.store.clickhouse import Store

# The answer repeats every value for every block.
MAX_RECORDS = 50
MAX_PAYLOAD_BYTES = 32 << 10


class FlowTest(msgspec.Struct, forbid_unknown_fields=True):
    """`payload` is what the device would post. `flow`, as text or an object, stands in for the saved one."""

    payload: msgspec.Raw
    flow: str | dict[str, Any] | None = None
    device: str = "test"
    kind: Literal["telemetry", "attributes"] = "telemetry"
    metadata: dict[str, str] = {}


def try_flow(store: Store, state: ControlState, org: str, flow: Flow, test: FlowTest) -> list[dict[str, Any]]:
    """`flows.trace`, where each record also says whether the store would drop it, and why."""
    message = _message(org, test)
    valid, senders = validate(message, np.array([now_ms()])), senders_of(message, state)
    if valid.refused:
        raise Refused(valid.refused[0].detail)
    if not 0 < len(valid.records) <= MAX_RECORDS:
        raise Refused(f"a test run takes 1 to {MAX_RECORDS} records, and this has {len(valid.records):,}")
    ts, device = valid.records.ts, np.zeros(len(valid.records), np.int64)

    moment = {"ts": pa.array(ts, pa.timestamp("ms", "UTC")), "fingerprint": valid.fingerprint}
    asked = pa.table(senders.columns(device) | moment)
    stored, _ = precedents(asked, lookups.records_at(store, asked))
    too_old = ages(ts, device, senders, state, now_ms()).uncovered
    batch = FlowInput(
        valid.records, message, device, twins(device, ts, valid.fingerprint), ~(stored | too_old)
    )
    if flow.latest_keys:
        ids = {key: state.key_ids[org].get(key, 0) for key in flow.latest_keys}
        capped = {key: np.array([True]) for key in ids if not ids[key] and not state.room_for_keys(org)}
        batch = replace(batch, latest=_latest(store, senders, ids), capped=capped)

    traces = flows.trace(flow, batch)
    readings = np.array([each["saved_as"] == "telemetry" for each in traces])
    has_values = np.array([bool(each["values"]) for each in traces])
    repeated = stored | after_a_twin(batch.twin, readings & has_values & batch.storable)
    dropped = np.select([readings & repeated, readings & too_old], ["duplicate", "too_old"], "")
    return [each | {"dropped": reason or None} for each, reason in zip(traces, dropped.tolist(), strict=True)]


def _message(org: str, test: FlowTest) -> pa.RecordBatch:
    if len(test.payload) > MAX_PAYLOAD_BYTES:
        raise Refused(f"a test run takes a payload of up to {MAX_PAYLOAD_BYTES >> 10} KiB")
    read = payloads.telemetry_records if test.kind == "telemetry" else payloads.attribute_records
    records, ms = read(bytes(test.payload)), count(now_ms())
    for record in records:
        if record["ts"] == payloads.UNDATED:
            record["ts"] = next(ms)
    message = {"org": org, "device": test.device, "kind": test.kind, "metadata": test.metadata}
    return pa.RecordBatch.from_pylist([message | {"records": records}], ARROW_SCHEMA)


def _latest(store: Store, sender: Senders, ids: dict[str, int]) -> dict[str, Latest]:
    first = np.zeros(1, np.int64)
    stored = lookups.latest_values(store, pa.table(sender.columns(first) | {"slot": first}))
    wanted = stored.filter(pc.field("key_id").isin(list(ids.values())))
    rows = {row["key_id"]: row for row in wanted.to_pylist()}

    def latest(ts: int = -1, value: float = np.nan, text: str = "", **_: int) -> Latest:
        return Latest(
            np.array([ts]), np.array([np.nan if text else value]), pa.array([text or None], pa.string())
        )

    return {key: latest(**rows.get(key_id, {})) for key, key_id in ids.items()}

"""A flow's test run: a worker's own deciding of one message, watched block by block and never committed."""

from dataclasses import replace
from itertools import count
from typing import Any, Literal

import msgspec

from pipeline import flows
from pipeline.batch.deciding import Decision
from pipeline.batch.dry_run import dry_context, try_message, with_flow
from pipeline.clock import now_ms
from pipeline.control.state import ControlState
from pipeline.errors import Refused
from pipeline.flows import Flow, FlowInput, FlowOutput, Pausable, Tracer
from pipeline.gateway import payloads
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
    """`Tracer.records`, where each also says what the store would leave out of it, and why."""
    tracers: list[Tracer] = []

    def traced(flow: Flow, batch: FlowInput) -> Pausable[FlowOutput]:
        yield from ()  # A flow that is asked for twice runs once, unless its input has changed.
        tracers.append(tracer := Tracer(batch))
        return tracer.finish(flows.start(flow, batch, tracer.observe))

    context = replace(with_flow(dry_context(state, store), flow), start_flow=traced)
    decision = try_message(context, _message(org, test))
    if refused := decision.admitted.refused:
        raise Refused(refused[0].detail)
    ids = context.control.state.key_ids[org]
    for row, trace in enumerate(traces := tracers[-1].records):
        trace["dropped"] = _dropped(decision, row) if trace["saved_as"] else None
        considered = trace["values"] if trace["dropped"] in (None, "key_cap") else None
        trace["skipped_keys"] = [key for key in considered or () if key not in ids]
    return traces


def _dropped(decision: Decision, row: int) -> str | None:
    outcomes = decision.outcomes
    if outcomes.readings[row] or outcomes.attributes[row]:
        return None
    if outcomes.duplicates[row]:
        return "duplicate"
    if outcomes.too_old[row]:
        return "too_old"
    return "key_cap" if decision.saved.wanted[row] else "no_values"


def _message(org: str, test: FlowTest) -> dict[str, Any]:
    if len(test.payload) > MAX_PAYLOAD_BYTES:
        raise Refused(f"a test run takes a payload of up to {MAX_PAYLOAD_BYTES >> 10} KiB")
    read = payloads.telemetry_records if test.kind == "telemetry" else payloads.attribute_records
    records, ms = read(bytes(test.payload)), count(now_ms())
    if not 0 < len(records) <= MAX_RECORDS:
        raise Refused(f"a test run takes 1 to {MAX_RECORDS} records, and this has {len(records):,}")
    for record in records:
        if record["ts"] == payloads.UNDATED:
            record["ts"] = next(ms)
    return {
        "org": org,
        "device": test.device,
        "kind": test.kind,
        "metadata": test.metadata,
        "records": records,
    }

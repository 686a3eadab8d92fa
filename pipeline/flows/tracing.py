"""A flow's test run: the engine itself, watched block by block."""

from typing import Any

import msgspec

from pipeline.columns import Mask
from pipeline.flows.batch import FlowInput, Saved
from pipeline.flows.blocks import Block, If, ReadLatest
from pipeline.flows.engine import run
from pipeline.flows.flow import Flow
from pipeline.flows.work import Seen, Work
from pipeline.messages.limits import MAX_EXACT_INTEGER
from pipeline.messages.records import Records


def trace(flow: Flow, batch: FlowInput) -> list[dict[str, Any]]:
    """For each record, as plain data: what each block made of it, and what would be saved. For small batches.

    A record has `device`, `ts`, `input`, `steps`, `saved_as` ("telemetry", "attributes" or None), `values`
    (None unless saved) and `error`. A step has `block`, `path`, `line`, `values` and `outcome`: "passed",
    "filtered", "then", "else", "saved" or "failed". That of a `latest` block also has `latest`: for each name
    that an expression reads, `ts` and `value`, or None.
    """
    records = batch.records
    devices = batch.messages["device"].take(records.message).to_pylist()
    traces: list[dict[str, Any]] = [
        {
            "device": device,
            "ts": ts,
            "input": values,
            "steps": [],
            "saved_as": None,
            "values": None,
            "error": None,
        }
        for device, ts, values in zip(devices, records.ts.tolist(), _values(records), strict=True)
    ]

    def observe(block: Block, work: Work, reached: Mask, passed: Mask) -> None:
        values = _values(work.records())
        for row in reached.nonzero()[0].tolist():
            step = {"block": block.name, "path": block.path, "line": block.line, "values": values[row]}
            if work.failed[row]:
                step.update(outcome="failed", values=None)
                traces[row]["error"] = work.details[row]
            elif work.saved_as[row]:
                step["outcome"] = "saved"
                traces[row].update(saved_as=Saved(work.saved_as[row]).name.lower(), values=values[row])
            elif isinstance(block, If):
                step["outcome"] = "then" if passed[row] else "else"
            else:
                step["outcome"] = "passed" if passed[row] else "filtered"
            if isinstance(block, ReadLatest):
                read = {name: work.latest[key] for name, key in block.keys.items() if key in work.latest}
                step["latest"] = {name: _latest(seen, row) for name, seen in read.items()}
            traces[row]["steps"].append(step)

    run(flow, batch, observe)
    return traces


def _values(records: Records) -> list[dict[str, Any]]:
    values: list[dict[str, Any]] = [{} for _ in range(len(records))]
    for points, decode in ((records.numbers, _plain), (records.others, msgspec.json.decode)):
        keys = records.keys.take(points.key).to_pylist()
        for row, key, value in zip(points.record.tolist(), keys, points.value.to_pylist(), strict=True):
            values[row][key] = decode(value)
    return [dict(sorted(each.items())) for each in values]


def _latest(seen: Seen, row: int) -> dict[str, Any] | None:
    if seen.ts[row] < 0:
        return None
    value = _plain(float(seen.number[row])) if seen.json[row] is None else msgspec.json.decode(seen.json[row])
    return {"ts": int(seen.ts[row]), "value": value}


def _plain(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) <= MAX_EXACT_INTEGER else number

"""Date, check and encode the waiting requests together: that costs about as much for one as for hundreds."""

from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.batch.ages import ages
from pipeline.batch.senders import senders_of
from pipeline.clock import DAY_MS, now_ms
from pipeline.control.state import ControlState
from pipeline.gateway.payloads import UNDATED, BadPayload
from pipeline.messages.avro import wire
from pipeline.messages.checks import Checked, check
from pipeline.messages.limits import MAX_MESSAGE_BYTES, Reason
from pipeline.messages.refusals import WHOLE_MESSAGE, Refusal, refusals

Message = dict[str, Any]
"""In the form of `wire.SCHEMA`."""

_MESSAGE = pa.struct(wire.ARROW_SCHEMA)


class Encoder:
    def __init__(self) -> None:
        self._given_ms: dict[tuple[str, str], int] = {}
        """The last timestamp given to each device, until the clock has passed it."""

    def encode(self, messages: list[Message], state: ControlState) -> list[bytes | BadPayload]:
        """Each message's Kafka value, or the first reason for which a worker would refuse any of it."""
        now = now_ms()
        self._given_ms = {device: ms for device, ms in self._given_ms.items() if ms >= now}
        given = self._date(messages, now)
        batch = pa.RecordBatch.from_struct_array(pa.array(messages, _MESSAGE))
        checked = check(batch, np.full(len(batch), now))
        values: list[Any] = wire.encode_batch(batch).to_pylist()

        faults = checked.refused + _too_old(batch, checked, state, now)
        for place, value in enumerate(values):
            if len(value) > MAX_MESSAGE_BYTES:
                detail = f"the message is {len(value):,} bytes as Avro, and the limit is 1 MiB"
                faults.append(Refusal(place, WHOLE_MESSAGE, Reason.TOO_LARGE, detail))
        for place, record, reason, detail in {each.message: each for each in sorted(faults)[::-1]}.values():
            values[place] = BadPayload(reason, detail, None if record == WHOLE_MESSAGE else record)
            given.pop(place, None)
        self._given_ms.update(given.values())
        return values

    def _date(self, messages: list[Message], now: int) -> dict[int, tuple[tuple[str, str], int]]:
        """Strictly increasing for each device, so that two equal readings stay two."""
        last_ms, given = dict(self._given_ms), {}
        for place, message in enumerate(messages):
            if undated := [record for record in message["records"] if record["ts"] == UNDATED]:
                device = message["org"], message["device"]
                for ms, record in enumerate(undated, last_ms.get(device, now - 1) + 1):
                    record["ts"] = last_ms[device] = ms
                given[place] = device, last_ms[device]
        return given


def _too_old(batch: pa.RecordBatch, checked: Checked, state: ControlState, now: int) -> list[Refusal]:
    if not len(rows := np.flatnonzero(checked.valid & (checked.ts <= now - DAY_MS))):  # No plan is shorter.
        return []
    senders = senders_of(batch, state)
    device = senders.of_message[checked.message[rows]]
    old = rows[ages(checked.ts[rows], device, senders, state, now).uncovered]
    detail = "the timestamp is older than the plan's retention_days"
    return refusals(checked.message[old], checked.index[old], Reason.TOO_OLD, detail)

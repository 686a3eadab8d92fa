"""A worker's own deciding, with nothing saved: for a flow's test run, and to find a poison message."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.batch.admission import admit
from pipeline.batch.budget import Budget
from pipeline.batch.context import Context
from pipeline.batch.deciding import Decision, decide
from pipeline.batch.decoded_batch import decoded_batch
from pipeline.batch.fetched import Fetched
from pipeline.batch.senders import senders_of
from pipeline.clock import now_ms
from pipeline.control import decisions
from pipeline.control.events import AddKeys
from pipeline.control.owners import home_of
from pipeline.control.state import ControlState
from pipeline.flows import Flow, Pausable
from pipeline.messages.avro import wire
from pipeline.state.memory import Memory
from pipeline.store.clickhouse import Store


class UnsavedControl:
    """Gives new keys the ids that the control log would, in a copy of its state."""

    def __init__(self, state: ControlState) -> None:
        self.state = replace(state, key_ids=dict(state.key_ids), key_names=dict(state.key_names))
        self._copied: set[str] = set()

    def submit(self, event: AddKeys) -> None:
        state = self.state
        for org in {org for org, _ in event.keys} - self._copied:
            state.key_ids[org], state.key_names[org] = dict(state.key_ids[org]), list(state.key_names[org])
            self._copied.add(org)
        for record in decisions.decide(state, event, state.sequence, 0):
            state.apply(record)


def try_message(context: Context, message: dict[str, Any]) -> Decision:
    """What would become of a message, in the form of `wire.SCHEMA`, that arrived now."""
    state, value = context.control.state, wire.encode(message)
    home = home_of(state, f"{message['org']}/{message['device']}")
    batch = decoded_batch(Fetched.of(pa.array([value]), home, now_ms()))
    admitted = admit(batch, senders_of(batch.messages, state), np.ones(1, bool))
    return decide(admitted, context, Budget(admitted.senders, math.inf, math.inf), now_ms())


def dry_context(state: ControlState, store: Store) -> Context:
    return Context.of(UnsavedControl(state), store, Memory(max_data=1, forget_seconds=0))


def with_flow(context: Context, flow: Flow) -> Context:
    """Every record runs this flow, whichever is in force."""

    def load(_: str) -> Pausable[Flow]:
        yield from ()
        return flow

    return replace(
        context, choose_flows=lambda admitted: (np.zeros_like(admitted.device), [""]), load_flow=load
    )

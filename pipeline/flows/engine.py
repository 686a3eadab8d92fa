"""Run a flow on a batch."""

import numpy as np

from pipeline.flows.batch import FlowInput, FlowOutput, Saved
from pipeline.flows.blocks import Observer
from pipeline.flows.flow import Flow
from pipeline.flows.latest import latest_seen
from pipeline.flows.pausing import Pausable, finished
from pipeline.flows.slices import Slices
from pipeline.messages.limits import Reason
from pipeline.messages.refusals import refusals

_REFUSALS_A_STEP = 50_000


def run(flow: Flow, batch: FlowInput, observer: Observer | None = None) -> FlowOutput:
    """Give what running one record at a time, in arrival order, would. The batch is not changed."""
    return finished(start(flow, batch, observer))


def start(flow: Flow, batch: FlowInput, observer: Observer | None = None) -> Pausable[FlowOutput]:
    """`run`, in short steps."""
    records, rows = batch.records, np.arange(len(batch.records))
    slices = Slices(flow, batch)
    work = yield from slices.run(records, rows, (yield from latest_seen(flow, batch, slices)), observer)

    failed, refused = np.flatnonzero(work.failed), []
    for first in range(0, len(failed), _REFUSALS_A_STEP):
        yield (some := failed[first : first + _REFUSALS_A_STEP])
        refused += refusals(records.message[some], records.index[some], Reason.FLOW_ERROR, work.details[some])
    return FlowOutput(
        work.records(), work.saved_as, refused, int(work.skipped[work.saved_as != Saved.NO].sum())
    )

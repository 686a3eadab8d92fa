"""Run a flow on a batch."""

import numpy as np

from pipeline.flows.batch import FlowInput, FlowOutput, Saved
from pipeline.flows.blocks import Observer, run_steps
from pipeline.flows.flow import Flow
from pipeline.flows.latest import latest_seen
from pipeline.flows.pausing import Pausable, finished
from pipeline.flows.work import Context, Work
from pipeline.messages.limits import Reason
from pipeline.messages.refusals import refusals


def run(flow: Flow, batch: FlowInput, observer: Observer | None = None) -> FlowOutput:
    """Give what running one record at a time, in arrival order, would. The batch is not changed."""
    return finished(start(flow, batch, observer))


def start(flow: Flow, batch: FlowInput, observer: Observer | None = None) -> Pausable[FlowOutput]:
    """`run`, a block or a round at a time."""
    records = batch.records
    context = Context(batch)
    work = Work(context, records, (yield from latest_seen(flow, batch, context)))
    yield from run_steps(flow.steps, work, np.ones(len(records), bool), observer)

    failed = np.flatnonzero(work.failed)
    details = work.details[failed] if len(failed) else ()
    refused = refusals(records.message[failed], records.index[failed], Reason.FLOW_ERROR, details)
    return FlowOutput(
        work.records(), work.saved_as, refused, int(work.skipped[work.saved_as != Saved.NO].sum())
    )

"""Each organisation's flow: the only way to a write. Nothing here does I/O."""

from pipeline.flows.batch import FlowInput, FlowOutput, Latest, Saved
from pipeline.flows.engine import run, start
from pipeline.flows.flow import DEFAULT_ROOT, Flow
from pipeline.flows.loading import load
from pipeline.flows.parser import parse, parsing
from pipeline.flows.pausing import Pausable, finished
from pipeline.flows.tracing import Deadline, Tracer, trace

__all__ = [
    "DEFAULT_ROOT",
    "Deadline",
    "Flow",
    "FlowInput",
    "FlowOutput",
    "Latest",
    "Pausable",
    "Saved",
    "Tracer",
    "finished",
    "load",
    "parse",
    "parsing",
    "run",
    "start",
    "trace",
]

"""A flow that has been checked and compiled."""

from dataclasses import dataclass

from pipeline.flows.blocks import Steps
from pipeline.flows.expressions import Slot

DEFAULT_ROOT = """\
steps:
  - if: msg.kind = 'telemetry'
    then: [save_telemetry]
    else: [save_attributes]
"""


@dataclass(frozen=True)
class Flow:
    """It holds no state: one flow can serve any number of organisations and threads."""

    steps: Steps
    can_store: bool
    """False if no record can reach a save with a value."""
    latest_keys: frozenset[str]
    """The keys that its `latest` blocks name."""
    reads: frozenset[Slot]
    """All that its expressions name."""

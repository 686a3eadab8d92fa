"""A flow that has been checked and compiled."""

from dataclasses import dataclass

from pipeline.columns import Floats
from pipeline.flows.blocks import Steps, every_block
from pipeline.flows.expressions import Slot
from pipeline.flows.growth import growth_bytes
from pipeline.messages.records import Records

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
    fault: str | None = None
    """Why a saved flow cannot be compiled. Each of its records then fails with this text."""

    def memory_bytes(self, records: Records) -> Floats:
        """The most bytes by which the flow can make each record grow, at any block."""
        return growth_bytes(self.steps, records)

    @property
    def compiled_bytes(self) -> int:
        """Roughly the memory that the flow itself takes."""
        return sum(block.compiled_bytes for block in every_block(self.steps))

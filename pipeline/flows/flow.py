"""A flow that has been checked and compiled."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from pipeline.columns import Floats
from pipeline.flows.blocks import Rename, Set, Steps, every_block
from pipeline.flows.expressions import Origin, Slot
from pipeline.flows.growth import growth_bytes, largest_latest_bytes
from pipeline.messages.limits import MAX_VALUE_BYTES
from pipeline.messages.records import Records

_LATEST_KEY_BYTES = 64  # What is held for each record, while its view of one latest value is worked out.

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

    def memory_bytes(
        self, records: Records, messages: pa.RecordBatch, stored_bytes: int = MAX_VALUE_BYTES
    ) -> Floats:
        """The most bytes by which the flow can make each record grow, at any block.

        `stored_bytes` is the size of the longest latest value that the records' devices had before them.
        """
        latest_bytes = largest_latest_bytes(self.steps, records, messages, stored_bytes)
        return growth_bytes(self.steps, records, messages, latest_bytes) + _LATEST_KEY_BYTES * len(
            self.latest_keys
        )

    @cached_property
    def named_keys(self) -> list[str]:
        """The keys that it reads, sets or renames."""
        named = {slot.name for slot in self.reads if slot.origin is Origin.KEY} | self.latest_keys
        for block in every_block(self.steps):
            if isinstance(block, Set):
                named.update(block.keys)
            elif isinstance(block, Rename):
                named.update(block.names, block.names.values())
        return sorted(named)

    @property
    def compiled_bytes(self) -> int:
        """Roughly the memory that the flow itself takes."""
        return sum(block.compiled_bytes for block in every_block(self.steps))

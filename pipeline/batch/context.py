"""What deciding a batch reads, apart from the batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pipeline import flows
from pipeline.batch.admission import Admitted
from pipeline.batch.flow_choice import flows_of
from pipeline.columns import Ints
from pipeline.control.events import AddKeys
from pipeline.control.state import ControlState
from pipeline.flows import Flow, FlowInput, FlowOutput, Pausable
from pipeline.state.memory import Memory
from pipeline.store.clickhouse import Store
from pipeline.store.lookups import Lookups


class Control(Protocol):
    """The control log, or a copy of its state that saves nothing."""

    @property
    def state(self) -> ControlState: ...

    def submit(self, event: AddKeys) -> object: ...


@dataclass(frozen=True)
class Context:
    control: Control
    lookups: Lookups
    memory: Memory
    choose_flows: Callable[[Admitted], tuple[Ints, Sequence[str]]]
    """Gives each record's place in a list of distinct flow sources."""
    load_flow: Callable[[str], Pausable[Flow]] = flows.load
    start_flow: Callable[[Flow, FlowInput], Pausable[FlowOutput]] = flows.start

    @classmethod
    def of(cls, control: Control, store: Store, memory: Memory) -> "Context":
        """With the flows that were in force when each message arrived."""

        def choose_flows(admitted: Admitted) -> tuple[Ints, Sequence[str]]:
            judged_ms = admitted.batch.judged_ms[admitted.records.message]
            return flows_of(store, control.state, admitted.senders, admitted.device, judged_ms)

        return cls(control, Lookups(store), memory, choose_flows)

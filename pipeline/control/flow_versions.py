"""An organisation's flows: each save or deletion is a version, and every version is kept."""

from dataclasses import dataclass

from pipeline.control.decisions import MAX_FLOWS
from pipeline.control.events import SaveFlow
from pipeline.control.log import ControlLog
from pipeline.control.state import ROOT, ControlState
from pipeline.errors import Conflict, NotFound
from pipeline.flows import DEFAULT_ROOT


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    """From 1. Version 0 of `root` is the default."""
    saved_at: int | None
    source: str
    """Empty for a deletion, except that deleting `root` gives the default."""


def versions(state: ControlState, org: str, name: str) -> list[Version]:
    """Oldest first."""
    default = DEFAULT_ROOT if name == ROOT else ""
    saved = [
        Version(name, number, at_ms, source or default)
        for number, (at_ms, source) in enumerate(state.flows.get(org, {}).get(name, ()), 1)
    ]
    if name == ROOT:
        return [Version(name, 0, None, default), *saved]
    if not saved:
        raise NotFound(f"there is no flow {name!r}")
    return saved


def version_of(state: ControlState, org: str, name: str, number: int | None = None) -> Version:
    """Without a number, the one in force."""
    known = {each.version: each for each in versions(state, org, name)}
    last = max(known)
    if not (found := known.get(last if number is None else number)):
        raise NotFound(f"the flow {name!r} has no version {number}: its last is {last}")
    if not found.source:
        raise NotFound(f"the flow {name!r} was deleted in version {found.version}: restore an earlier one")
    return found


def flows_in_force(state: ControlState, org: str) -> list[Version]:
    """`root`, then the others by name."""
    names = {name for name, changes in dict(state.flows.get(org, {})).items() if changes.current}
    return [version_of(state, org, name) for name in (ROOT, *sorted(names - {ROOT}))]


def save_flow(control: ControlLog, org: str, name: str, source: str) -> int:
    """For a source that `flows.parse` takes. Returns its version, which is not new if it was in force."""
    changes = control.sync().flows.get(org, {}).get(name)
    if changes and changes.current == source:
        return len(changes)
    if not (facts := control.submit(SaveFlow(org, name, source))):
        raise Conflict(f"the organisation has {MAX_FLOWS} flows beside root, which is the limit: delete one")
    return facts[0].number


def delete_flow(control: ControlLog, org: str, name: str) -> None:
    """Its devices run `root` from now on, and `root` itself becomes the default."""
    state = control.sync()
    if version_of(state, org, name).version and state.flows[org][name].current:
        control.submit(SaveFlow(org, name, ""))

"""An organisation's flows: each save or deletion is a version, and the store keeps every version.

Calls that take a store block.
"""

from dataclasses import dataclass

from pipeline.control.decisions import MAX_FLOWS
from pipeline.control.events import ApplyFlowsToBacklog, SaveFlow
from pipeline.control.log import ControlLog
from pipeline.control.state import ROOT, ControlState
from pipeline.errors import Conflict, NotFound
from pipeline.flows import DEFAULT_ROOT
from pipeline.store import flow_history
from pipeline.store.clickhouse import Store

_ANY_SEQUENCE = 2**63


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    """From 1. Version 0 of `root` is the default."""
    saved_at: int | None
    deleted: bool = False
    """Never true of `root`: deleting it saves the default."""


def versions(store: Store, org: str, name: str, first: int, limit: int) -> list[Version]:
    """Oldest first, from the version `first`."""
    found = [Version(name, 0, None)] if name == ROOT and not first else []
    skipped = max(first - 1, 0)
    saved = flow_history.versions(store, org, name, skipped, limit - len(found))
    found += [
        Version(name, number, each.at_ms, each.deleted and name != ROOT)
        for number, each in enumerate(saved, skipped + 1)
    ]
    if not found:
        _last_version(store, org, name)
    return found


def source_in_force(store: Store, state: ControlState, org: str, name: str) -> str:
    if flow := state.flows.get(org, {}).get(name):
        return flow.value
    if name == ROOT:
        return DEFAULT_ROOT
    raise _deleted(name, _last_version(store, org, name))


def source_of_version(store: Store, org: str, name: str, version: int) -> str:
    if name == ROOT and version == 0:
        return DEFAULT_ROOT
    last = _last_version(store, org, name)
    if not 0 < version <= last:
        raise NotFound(f"the flow {name!r} has no version {version}: its last is {last}")
    (saved,) = flow_history.versions(store, org, name, version - 1, 1)
    if saved.deleted and name != ROOT:
        raise _deleted(name, version)
    return flow_history.sources(store, [(org, name, saved.sequence)])[saved.sequence] or DEFAULT_ROOT


def flows_in_force(store: Store, state: ControlState, org: str) -> list[tuple[Version, str]]:
    """With their sources: `root`, then the others by name."""
    saved = dict(state.flows.get(org, {}))
    up_to = {ROOT: state.sequence} | {name: saved[name].sequence for name in sorted(saved)}
    last = flow_history.last_versions(store, org, up_to)
    return [
        (
            Version(name, *last.get(name, (0, None))),
            saved[name].value if name in saved else DEFAULT_ROOT,
        )
        for name in up_to
    ]


def save_flow(store: Store, control: ControlLog, org: str, name: str, source: str) -> int:
    """For a source that `flows.parse` takes. Returns its version, which is not new if it was in force."""
    in_force = control.sync().flows.get(org, {}).get(name)
    if in_force and in_force.value == source:
        return _last_version(store, org, name, in_force.sequence)
    if not (decided := control.submit(SaveFlow(org, name, source))):
        raise Conflict(f"the organisation has {MAX_FLOWS} flows beside root, which is the limit: delete one")
    return _last_version(store, org, name, decided[0].sequence)


def delete_flow(store: Store, control: ControlLog, org: str, name: str) -> None:
    """Its devices run `root` from now on, and `root` itself becomes the default."""
    state = control.sync()
    source_in_force(store, state, org, name)
    if name in state.flows.get(org, {}):
        control.submit(SaveFlow(org, name, ""))


def apply_to_backlog(control: ControlLog, org: str) -> int:
    """Let the messages that still wait run the flows now in force. Returns the time of the change."""
    (decided,) = control.submit(ApplyFlowsToBacklog(org))
    return decided.at_ms


def _last_version(store: Store, org: str, name: str, up_to: int = _ANY_SEQUENCE) -> int:
    """Raises `NotFound` for a name that no flow has ever had."""
    version, _ = flow_history.last_versions(store, org, {name: up_to}).get(name, (0, None))
    if not version and name != ROOT:
        raise NotFound(f"there is no flow {name!r}")
    return version


def _deleted(name: str, version: int) -> NotFound:
    return NotFound(f"the flow {name!r} was deleted in version {version}: restore an earlier one")

"""Which flow governs each record: the one that was in force for its device when its message arrived.

The control state has only what is in force now. The store is asked about records that arrived before that.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline import flows
from pipeline.batch.senders import Senders
from pipeline.columns import Ints, as_numpy, encoded, grouped
from pipeline.control.state import ROOT, ControlState, InForce
from pipeline.store import flow_history
from pipeline.store.clickhouse import Store

_SOURCES_A_QUERY = 64
_DEFAULT = 0
"""In place of a version's sequence number."""


class _Earlier(NamedTuple):
    org: str
    name: str
    sequence: int


class Sources(Sequence[str]):
    """Flows' texts. Earlier versions are read from the store when they are asked for, and few are held."""

    def __init__(self, store: Store, entries: list[str | _Earlier]) -> None:
        self._store, self._entries = store, entries
        self._read: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, place: Any) -> Any:
        entry = self._entries[place]
        if isinstance(entry, str):
            return entry
        if entry.sequence not in self._read:
            following = self._entries[place:][:_SOURCES_A_QUERY]
            self._read = flow_history.sources(self._store, [x for x in following if isinstance(x, _Earlier)])
        return self._read[entry.sequence]


def flows_of(
    store: Store, control: ControlState, senders: Senders, device: Ints, judged_ms: Ints
) -> tuple[Ints, Sequence[str]]:
    """Each record's place in a list of flow sources. A text that is in force stands in it only once."""
    if not len(device) or not any(org in control.flows for org in senders.orgs):
        return np.zeros(len(device), np.int64), [flows.DEFAULT_ROOT]
    org = senders.org[device]
    applied_ms = np.array([control.flows_applied_ms.get(each, -1) for each in senders.orgs])
    choice = _Choice(store, control, senders.orgs, org, np.maximum(judged_ms, applied_ms[org] + 1))

    version = np.full(len(device), _DEFAULT)
    if choice.may_have_profile_flows():
        profile, names = choice.profiles(senders, device)
        rows = np.flatnonzero((as_numpy(names) != "")[profile])
        version[rows] = choice.versions(rows, profile[rows], names)
    rows = np.flatnonzero(version == _DEFAULT)
    version[rows] = choice.versions(rows, np.zeros(len(rows), np.int64), pa.array([ROOT]))

    group, first = grouped(version)
    places: dict[str | _Earlier, int] = {}
    place = [places.setdefault(choice.found[each], len(places)) for each in version[first].tolist()]
    return np.array(place)[group], Sources(store, list(places))


class _Choice:
    def __init__(
        self, store: Store, control: ControlState, orgs: list[str], org: Ints, arrival_ms: Ints
    ) -> None:
        self.found: dict[int, str | _Earlier] = {_DEFAULT: flows.DEFAULT_ROOT}
        """The versions that `versions` has given."""
        self._store, self._control = store, control
        self._orgs, self._org, self._arrival_ms = orgs, org, arrival_ms

    def may_have_profile_flows(self) -> bool:
        named = any(set(self._control.flows.get(org, ())) - {ROOT} for org in self._orgs)
        return named or self._removed_ms("flow").max() >= self._arrival_ms.min()

    def profiles(self, senders: Senders, device: Ints) -> tuple[Ints, pa.Array]:
        """Each record's place in a list of profiles, in which "" stands for none."""
        in_force = list(map(self._control.profiles.get, senders.key))
        names = pa.array([each.value if each else "" for each in in_force], pa.string())
        earlier = np.flatnonzero(self._arrival_ms <= self._since_ms("profile", in_force, senders.org)[device])
        place = device.astype(np.int64)
        if len(earlier):
            case, _, stored = self._stored("profile", earlier, device[earlier], senders.name)
            place[earlier] = len(names) + case
            names = pa.concat_arrays([names, stored])
        code, distinct = encoded(names)
        return code[place], distinct

    def versions(self, rows: Ints, name: Ints, names: pa.Array) -> Ints:
        """For each of these records, the sequence number of the named flow's version, or `_DEFAULT`."""
        flow, first = grouped(self._org[rows] * len(names) + name)
        org = self._org[rows[first]]
        pairs = list(zip(map(self._orgs.__getitem__, org), names.take(name[first]).to_pylist(), strict=True))
        in_force = [self._control.flows.get(owner, {}).get(called) for owner, called in pairs]
        self.found |= {each.sequence: each.value for each in in_force if each}
        version: Ints = np.array([each.sequence if each else _DEFAULT for each in in_force], np.int64)[flow]

        earlier = np.flatnonzero(self._arrival_ms[rows] <= self._since_ms("flow", in_force, org)[flow])
        if len(earlier):
            case, sample, stored = self._stored("flow", rows[earlier], name[earlier], names)
            version[earlier] = as_numpy(stored)[case]
            sequences, at = np.unique(as_numpy(stored), return_index=True)
            for sequence, which in zip(sequences.tolist(), flow[earlier[sample[at]]].tolist(), strict=True):
                owner, called = pairs[which]
                self.found.setdefault(sequence, _Earlier(owner, called, sequence))
        return version

    def _since_ms(self, kind: str, in_force: list[InForce | None], org: Ints) -> Ints:
        """After this time each value has been what it is now. Read it after the values, which may change."""
        at_ms = np.array([each.at_ms if each else -1 for each in in_force], np.int64)
        return np.where(at_ms < 0, self._removed_ms(kind)[org], at_ms)

    def _removed_ms(self, kind: str) -> Ints:
        return np.array([self._control.removed_ms.get((kind, org), -1) for org in self._orgs])

    def _stored(
        self, kind: Literal["flow", "profile"], rows: Ints, name: Ints, names: pa.Array
    ) -> tuple[Ints, Ints, pa.Array]:
        """Ask each distinct question once. Gives each row's question, a row for each, and the answers."""
        org, arrival_ms = self._org[rows], self._arrival_ms[rows]
        case, first = grouped(grouped(org * len(names) + name)[0] * len(rows) + grouped(arrival_ms)[0])
        asked = {
            "org": pa.array(self._orgs, pa.string()).take(org[first]),
            "name": names.take(name[first]),
            "arrival_ms": arrival_ms[first],
        }
        return case, first, flow_history.in_force_at(self._store, kind, pa.table(asked))

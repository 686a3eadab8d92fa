"""All that the control log has decided so far."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec

from pipeline.control.events import Org, RepeatSpreads
from pipeline.errors import NotFound
from pipeline.store.control_records import ControlRecord

ROOT = "root"
"""The flow of every device whose profile has none."""


class InForce(NamedTuple):
    """A flow's source or a device's profile. It governs what arrives after `at_ms`."""

    value: str
    at_ms: int
    sequence: int


class Owner(NamedTuple):
    epoch: int
    address: str


class Deletion(NamedTuple):
    incarnation: int
    """The incarnation that the device is in now: how many times it has been deleted."""
    at_ms: int


class Homes(msgspec.Struct, frozen=True):
    count: int = 0
    """A device's home is its key's murmur2 hash modulo this."""
    hold: int = 0
    """While it is not 0, workers go no further than `offsets`, and stop where it has no entry."""
    offsets: dict[int, int] = {}
    held_at_ms: int = 0
    repeating: RepeatSpreads | None = None
    """The spreads that workers have yet to come to after a restore. The hold is for the first of them."""


@dataclass
class ControlState:
    """Devices are named by their Kafka key, `org/device`."""

    sequence: int = 0
    topics: dict[str, int] = field(default_factory=dict)
    """For each control topic that there has been, by id: the sequence number of its offset 0."""
    orgs: dict[str, Org] = field(default_factory=dict)
    key_ids: dict[str, dict[str, int]] = field(default_factory=dict)
    key_names: dict[str, list[str]] = field(default_factory=dict)
    """By organisation. Ids start at 1, so the name of id `n` is at `n - 1`."""
    flows: dict[str, dict[str, InForce]] = field(default_factory=dict)
    """For each organisation that has ever saved one. Only the store has earlier versions."""
    profiles: dict[str, InForce] = field(default_factory=dict)
    removed_ms: dict[tuple[str, str], int] = field(default_factory=dict)
    """By "flow" or "profile", and organisation: the last time that any was removed."""
    flows_applied_ms: dict[str, int] = field(default_factory=dict)
    """By organisation: messages that arrived up to this time run the flows that were in force at it."""
    deletions: dict[str, Deletion] = field(default_factory=dict)
    revoked_ids: set[str] = field(default_factory=set)
    """Of API keys and device tokens."""
    owners: dict[int, Owner] = field(default_factory=dict)
    homes: Homes = field(default_factory=Homes)

    @classmethod
    def of(cls, records: Iterable[ControlRecord]) -> Self:
        state = cls()
        for record in records:
            state.apply(record)
        return state

    def org(self, org: str) -> Org:
        if org not in self.orgs:
            raise NotFound(f"there is no organisation {org!r}")
        return self.orgs[org]

    def incarnation(self, org: str, device: str) -> int:
        deletion = self.deletions.get(f"{org}/{device}")
        return deletion.incarnation if deletion else 0

    def profile(self, org: str, device: str) -> str:
        """Empty if the device has none."""
        profile = self.profiles.get(f"{org}/{device}")
        return profile.value if profile else ""

    def room_for_keys(self, org: str) -> int:
        return max(self.orgs[org].max_keys - len(self.key_ids[org]), 0)

    def apply(self, record: ControlRecord) -> None:
        kind, org, name, number, body, sequence, at_ms = record
        match kind:
            case "topic":
                self.topics[name] = sequence + 1
            case "org":
                self.key_ids.setdefault(org, {})
                self.key_names.setdefault(org, [])
                self.orgs[org] = msgspec.json.decode(body, type=Org)
            case "key":
                self.key_names.setdefault(org, []).append(name)
                self.key_ids.setdefault(org, {})[name] = number
            case "flow":
                self._change(self.flows.setdefault(org, {}), name, record)
            case "profile":
                self._change(self.profiles, f"{org}/{name}", record)
            case "flows_applied":
                self.flows_applied_ms[org] = at_ms
            case "deletion":
                self.deletions[f"{org}/{name}"] = Deletion(number + 1, at_ms)
            case "revocation":
                self.revoked_ids.add(name)
            case "owner":
                self.owners[number] = Owner(sequence, body)
            case "homes":
                self.homes = msgspec.json.decode(body, type=Homes)
        self.sequence = sequence

    def _change(self, in_force: dict[str, InForce], key: str, record: ControlRecord) -> None:
        if record.body:
            in_force[key] = InForce(record.body, record.at_ms, record.sequence)
        else:  # In this order, since another thread that misses the value must find the time.
            self.removed_ms[record.kind, record.org] = record.at_ms
            in_force.pop(key, None)

"""What each event does. Every process must decide alike, so this reads nothing but its arguments."""

import msgspec
from msgspec.structs import asdict, replace

from pipeline.control import events
from pipeline.control.state import ROOT, ControlState, Homes
from pipeline.store.control_records import ControlRecord

MAX_FLOWS = 100
"""In force in one organisation, beside its root flow."""


def decide(state: ControlState, event: events.Event, sequence: int, at_ms: int) -> list[ControlRecord]:
    """The records that follow from the event: none when it is refused, or changes nothing."""
    return [
        record._replace(sequence=sequence, at_ms=at_ms) for record in _records(state, event, sequence, at_ms)
    ]


def _records(state: ControlState, event: events.Event, sequence: int, at_ms: int) -> list[ControlRecord]:
    homes = state.homes
    match event:
        case events.CreateOrg(org) if org.id not in state.orgs:
            return [ControlRecord("org", org.id, body=_json(org))]
        case events.ChangePlan(org) if org in state.orgs:
            changes = {name: value for name, value in asdict(event).items() if value is not msgspec.UNSET}
            del changes["org"]
            return [ControlRecord("org", org, body=_json(replace(state.orgs[org], **changes)))]
        case events.AddKeys(keys):
            return _new_keys(state, keys)
        case events.SaveFlow(org, name, source) if org in state.orgs:
            return _flow(state, org, name, source, sequence)
        case events.ApplyFlowsToBacklog(org) if org in state.orgs:
            return [ControlRecord("flows_applied", org)]
        case events.SetProfile(org, device, profile) if org in state.orgs:
            return _profile(state, org, device, profile, sequence)
        case events.DeleteDevice(org, device) if org in state.orgs:
            return [
                ControlRecord("deletion", org, device, state.incarnation(org, device)),
                *_profile(state, org, device, "", sequence),
            ]
        case events.Revoke(org, ids):
            return [ControlRecord("revocation", org, each) for each in ids if each not in state.revoked_ids]
        case events.Claim(partitions, address):
            return [ControlRecord("owner", number=partition, body=address) for partition in partitions]
        case events.Hold() if not homes.repeating:
            return [ControlRecord("homes", body=_json(Homes(homes.count, sequence, {}, at_ms)))]
        case events.HoldAt(hold, offsets) if hold == homes.hold != 0:
            return [ControlRecord("homes", body=_json(replace(homes, offsets=offsets)))]
        case events.SetHomes(hold, count) if hold == homes.hold and (hold or not homes.count):
            return _end_of_hold(homes, count, sequence)
        case events.RepeatSpreads():
            return [_held_at_first_spread(event, sequence)]
    return []


def _end_of_hold(homes: Homes, count: int, sequence: int) -> list[ControlRecord]:
    if homes.repeating and (later := homes.repeating.spreads[1:]):
        return [_held_at_first_spread(replace(homes.repeating, spreads=later), sequence)]
    records = [ControlRecord("homes", body=_json(Homes(count)))]
    if homes.offsets and count != homes.count and not homes.repeating:  # Kept for a restore to repeat.
        spread = events.Spread(homes.count, count, homes.offsets)
        records.append(ControlRecord("spread", number=sequence, body=_json(spread)))
    return records


def _held_at_first_spread(repeating: events.RepeatSpreads, sequence: int) -> ControlRecord:
    first = repeating.spreads[0]
    homes = Homes(first.before, sequence, first.offsets, repeating=repeating)
    return ControlRecord("homes", body=_json(homes))


def _new_keys(state: ControlState, keys: list[tuple[str, str]]) -> list[ControlRecord]:
    records: list[ControlRecord] = []
    added: dict[str, int] = {}
    for org, name in dict.fromkeys(keys):
        if (
            org in state.orgs
            and name not in state.key_ids[org]
            and added.get(org, 0) < state.room_for_keys(org)
        ):
            added[org] = added.get(org, 0) + 1
            records.append(ControlRecord("key", org, name, len(state.key_ids[org]) + added[org]))
    return records


def _flow(state: ControlState, org: str, name: str, source: str, sequence: int) -> list[ControlRecord]:
    """The record's number is the event's, so that it replaces no earlier version. So is a profile's."""
    if name != ROOT and len(state.flows.get(org, {}).keys() - {name, ROOT}) >= MAX_FLOWS:
        return []
    return [ControlRecord("flow", org, name, sequence, source)]


def _profile(state: ControlState, org: str, device: str, profile: str, sequence: int) -> list[ControlRecord]:
    changed = profile != state.profile(org, device)
    return [ControlRecord("profile", org, device, sequence, profile)] if changed else []


def _json(value: msgspec.Struct) -> str:
    return msgspec.json.encode(value).decode()

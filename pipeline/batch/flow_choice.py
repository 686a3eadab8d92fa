"""Which flow governs each record."""

import numpy as np

from pipeline import flows
from pipeline.batch.senders import Senders
from pipeline.columns import Ints, grouped
from pipeline.control.state import ROOT, ControlState, Timeline


def governing_source(control: ControlState, org: str, key: str, arrival_ms: int) -> str:
    """The flow for a message from the device `key`: its profile's, or else the root flow."""
    saved = control.flows.get(org, {})
    profile = control.profiles.get(key, Timeline()).as_of(arrival_ms)
    sources = (saved[name].as_of(arrival_ms) for name in (profile, ROOT) if name in saved)
    return next(filter(None, sources), flows.DEFAULT_ROOT)


def flows_of(
    control: ControlState, senders: Senders, device: Ints, judged_ms: Ints
) -> tuple[Ints, list[str]]:
    """Each record's place in a list of distinct flow sources."""
    edited = [control.flows[org] for org in senders.orgs if org in control.flows]
    if not edited or not len(device):
        return np.zeros(len(device), np.int64), [flows.DEFAULT_ROOT]
    profiles = (
        list(map(control.profiles.get, senders.key)) if any(set(each) != {ROOT} for each in edited) else []
    )
    subject = senders.org.copy()
    profiled = np.flatnonzero(np.fromiter(map(bool, profiles), bool, len(profiles)))
    subject[profiled] = len(senders.orgs) + profiled

    timelines = [*(timeline for each in edited for timeline in each.values()), *filter(None, profiles)]
    moments = np.unique([change.at_ms for timeline in timelines for change in timeline])
    case, first = grouped(subject[device] * (len(moments) + 1) + np.searchsorted(moments, judged_ms))
    places: dict[str, int] = {}
    sources = (
        governing_source(control, senders.orgs[senders.org[at]], senders.key[at], ms)
        for at, ms in zip(device[first].tolist(), judged_ms[first].tolist(), strict=True)
    )
    return np.array([places.setdefault(source, len(places)) for source in sources])[case], list(places)

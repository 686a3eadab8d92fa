"""What Tidemark should hold, worked out one record at a time. It shares no code with the product."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.model import checks, flows

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000


class Arrival(NamedTuple):
    """When and where Kafka first appended a message."""

    ms: int
    partition: int
    offset: int


class Reading(NamedTuple):
    ts: int
    values: dict
    sent: frozenset


class Letter(NamedTuple):
    org: str
    device: str
    arrival: Arrival
    reason: str
    records: list


@dataclass
class Device:
    readings: list = field(default_factory=list)
    """In order of arrival, whatever their age."""
    stored: set = field(default_factory=set)
    held: dict = field(default_factory=dict)
    """By timestamp and key: the last value to arrive."""
    latest: dict = field(default_factory=dict)
    attributes: dict = field(default_factory=dict)
    """Like `latest`: `(ts, value)` by key."""
    last_seen_ms: int = 0

    def holds(self, ts, key, value):
        return (ts, key) in self.held and flows.identity(self.held[ts, key]) == flows.identity(value)


@dataclass
class Org:
    retention_days: int | None = None
    raw_days: int = 90
    max_keys: int = 100_000
    flows: dict = field(default_factory=lambda: defaultdict(list))
    """By name: each change as `(ms, steps)`, with None for a deletion."""
    profiles: dict = field(default_factory=lambda: defaultdict(list))
    """By device: each change as `(ms, profile)`."""
    devices: dict = field(default_factory=lambda: defaultdict(Device))
    keys: set = field(default_factory=set)
    wanted_keys: dict = field(default_factory=dict)
    """For each key that a flow saved: how many records the model had seen by then."""
    winners: set | None = None
    """The keys that won the race for the last ids. Partitions have no common order to decide that by."""
    messages: Counter = field(default_factory=Counter)
    data_points: Counter = field(default_factory=Counter)
    """Like `messages`: by day of arrival, counted from 1970."""

    def keeps(self, ts, now_ms, at_most_days=10**6):
        return now_ms - ts < DAY_MS * min(self.retention_days or at_most_days, at_most_days)

    def steps(self, device, arrival_ms):
        profile = _as_of(self.profiles[device], arrival_ms)
        named = (_as_of(self.flows[name], arrival_ms) for name in (profile, "root"))
        return next((steps for steps in named if steps is not None), flows.DEFAULT_STEPS)

    def admits(self, key):
        if len(self.keys) < self.max_keys and (self.winners is None or key in self.winners):
            self.keys.add(key)
        return key in self.keys


class Model:
    def __init__(self, orgs):
        self.orgs, self.letters = orgs, []
        self.outcomes = Counter()
        """How often each thing happened to a record, so that a test can tell what its traffic covered."""
        self._records_seen = 0

    def take(self, message, arrival):
        """Give it each device's messages in arrival order. Bytes stand for a value that is no message."""
        if isinstance(message, bytes):
            return self._refuse({"org": "", "device": ""}, arrival, "undecodable")
        if message["org"] not in self.orgs:
            return self._refuse(message, arrival, "unknown_org")
        if fault := checks.message_fault(message):
            return self._refuse(message, arrival, fault)

        org = self.orgs[message["org"]]
        faults = [checks.record_fault(record, arrival.ms) for record in message["records"]]
        if not faults or None in faults:
            org.messages[arrival.ms // DAY_MS] += 1
            device = org.devices[message["device"]]
            device.last_seen_ms = max(device.last_seen_ms, arrival.ms)
        faults = [
            fault or self._take_record(org, message, record, arrival.ms)
            for fault, record in zip(faults, message["records"], strict=True)
        ]
        if refused := [place for place, fault in enumerate(faults) if fault]:
            self._refuse(message, arrival, faults[refused[0]], refused)
        return None

    def _take_record(self, org, message, record, arrival_ms):
        """Returns the reason, if the record is refused."""
        self._records_seen += 1
        device, ts, sent = org.devices[message["device"]], record["ts"], checks.sent_values(record)
        as_sent = {key: json.loads(value) if kind == "json" else value for key, kind, value in sent}
        result = flows.run(
            org.steps(message["device"], arrival_ms),
            as_sent,
            kind=message["kind"],
            device=message["device"],
            ts=ts,
            metadata=message["metadata"],
            latest=device.latest.get,
        )
        if result.saved_as == "attributes":
            self.outcomes["attributes"] += 1
            device.attributes |= {key: (ts, value) for key, value in self._within_cap(org, result).items()}
        elif (ts, sent) in device.stored:
            self.outcomes["duplicate"] += 1
        elif as_sent and all(device.holds(ts, *value) for value in as_sent.items()):
            self.outcomes["held already"] += 1
        elif result.failed:
            return "flow_error"
        elif result.saved_as is None:
            self.outcomes["not saved"] += 1
        elif not (org.keeps(ts, arrival_ms, org.raw_days) or org.keeps(ts - ts % HOUR_MS, arrival_ms)):
            return "too_old"
        elif values := self._within_cap(org, result):
            self._store(org, device, Reading(ts, values, sent), arrival_ms)
        return None

    def _store(self, org, device, reading, arrival_ms):
        ts, values, sent = reading
        device.readings.append(reading)
        device.stored.add((ts, sent))
        for key, value in values.items():
            device.held[ts, key] = value
            latest_ms = device.latest.get(key, (0, None))[0]
            self.outcomes["newer" if ts > latest_ms else "late" if ts < latest_ms else "correction"] += 1
            if ts > latest_ms:
                device.latest[key] = ts, value
        is_raw = org.keeps(ts, arrival_ms, org.raw_days)
        self.outcomes["raw" if is_raw else "older than raw"] += 1
        org.data_points[arrival_ms // DAY_MS] += sum(
            is_raw or type(each) is float for each in values.values()
        )

    def _within_cap(self, org, result):
        for key in result.values:
            org.wanted_keys.setdefault(key, self._records_seen)
        kept = {key: value for key, value in result.values.items() if org.admits(key)}
        self.outcomes["past the cap"] += len(result.values) - len(kept)
        return kept

    def _refuse(self, message, arrival, reason, records=()):
        self.outcomes[reason] += 1
        self.letters.append(Letter(message["org"], message["device"][:255], arrival, reason, list(records)))


def _as_of(changes, arrival_ms):
    return next((value for ms, value in reversed(changes) if ms < arrival_ms), None)

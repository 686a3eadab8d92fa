"""The analysts' views as the model gives them, and how the real ones differ."""

import json
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.model import checks
from tests.model.flows import identity, normal
from tests.model.store import DAY_MS, HOUR_MS, MINUTE_MS

_LEVELS = {"rollup_1m": (MINUTE_MS, 31), "rollup_1h": (HOUR_MS, 10**6), "rollup_1d": (DAY_MS, 10**6)}
_VALUE = "org, device, key, toUnixTimestamp64Milli(ts), number, json"
_COLUMNS = {
    "messages": "org, device, toUnixTimestamp64Milli(ts), numbers, others, fingerprint, revision",
    "readings": "org, device, key, toUnixTimestamp64Milli(ts), value",
    **dict.fromkeys(("latest", "attributes", "recent"), _VALUE),
    **dict.fromkeys(_LEVELS, "org, device, key, toInt64(ts) * 1000, count, min, max, last, sum, avg"),
    "keys": "org, key",
    "devices": "org, device, profile, toUnixTimestamp64Milli(last_seen), toBool(online)",
    "usage": "org, toInt64(day), messages, data_points",
    "dead_letters": "org, device, toUnixTimestamp64Milli(arrived_at), partition, offset, reason, records",
}


@dataclass(frozen=True)
class Sum:
    """Equal within rounding, since the order of additions is ClickHouse's to choose."""

    value: float = field(hash=False)
    magnitude: float = field(default=0, hash=False)

    def __eq__(self, other):
        return abs(self.value - other.value) <= 1e-9 * max(self.magnitude, other.magnitude)


class Difference(NamedTuple):
    missing: list
    extra: list


def expected_views(model, now_ms, settings):
    """Each view's rows. `settings` has `max_data`, `forget_time` and `online_seconds`."""
    views = {name: [] for name in _COLUMNS}
    for name, org in model.orgs.items():
        views["keys"] += [(name, key) for key in org.keys]
        views["usage"] += [(name, day, count, org.data_points[day]) for day, count in org.messages.items()]
        for device_id, device in org.devices.items():
            profile = org.profiles[device_id][-1][1] if org.profiles[device_id] else None
            online = now_ms < device.last_seen_ms + 1000 * settings.online_seconds
            views["devices"].append((name, device_id, profile or None, device.last_seen_ms, online))
            for view, row in _device_rows(org, device, now_ms, settings):
                views[view].append((name, device_id, *row))
    for org, device_id, arrival, reason, records in model.letters:
        views["dead_letters"].append((org, device_id, *arrival, reason, tuple(records)))
    return views


def differences(model, store, settings):
    """For each view that differs from the model, its missing and its extra rows."""
    found = {}
    for view, rows in expected_views(model, time.time_ns() // 10**6, settings).items():
        wanted, held = Counter(rows), Counter(_stored_rows(store, view))
        if wanted != held:
            found[view] = Difference(list((wanted - held).elements()), list((held - wanted).elements()))
    for name, org in model.orgs.items():
        ids = {row["id"] for row in store.rows("SELECT id FROM keys WHERE org = {org:String}", {"org": name})}
        if ids != (due := set(range(1, min(len(org.wanted_keys), org.max_keys) + 1))):
            found[f"key ids of {name}"] = Difference(sorted(due - ids), sorted(ids - due))
    return found


def described(found):
    return "\n".join(
        f"{view}: {len(rows)} {side}, such as {sorted(rows, key=repr)[:3]}"
        for view, difference in found.items()
        for side, rows in difference._asdict().items()
        if rows
    )


def _device_rows(org, device, now_ms, settings):
    series, revisions = defaultdict(list), Counter()
    for ts, values, sent in sorted(device.readings, key=lambda reading: reading.ts):  # Ties stay by arrival.
        for key, value in values.items():
            series[key].append((ts, value))
        revisions[ts] += 1
        if org.keeps(ts, now_ms, org.raw_days):
            numbers = {key: value for key, value in values.items() if type(value) is float}
            others = {key: identity(value) for key, value in values.items() if key not in numbers}
            yield (
                "messages",
                (ts, _pairs(numbers), _pairs(others), checks.fingerprint(sent), revisions[ts] - 1),
            )
    for view, held in (("latest", device.latest), ("attributes", device.attributes)):
        yield from ((view, _value_row(key, *event)) for key, event in held.items())
    for key, events in series.items():
        window = [event for event in events if now_ms - event[0] < 1000 * settings.forget_time]
        yield from (("recent", _value_row(key, *event)) for event in window[-settings.max_data :])
        numbers = [(ts, value) for ts, value in dict(events).items() if type(value) is float]
        yield from (
            ("readings", (key, *each)) for each in numbers if org.keeps(each[0], now_ms, org.raw_days)
        )
        for view, (width_ms, days) in _LEVELS.items():
            for start, bucket in _buckets(numbers, width_ms).items():
                if org.keeps(start, now_ms, days):
                    yield view, (key, start, *_rolled_up(bucket))


def _buckets(events, width_ms):
    buckets = defaultdict(list)
    for ts, value in events:
        buckets[ts - ts % width_ms].append((ts, value))
    return buckets


def _rolled_up(events):
    values, (_, last) = [value for _, value in events], max(events, key=lambda event: event[0])
    count, total, magnitude = len(values), math.fsum(values), math.fsum(map(abs, values))
    return count, min(values), max(values), last, Sum(total, magnitude), Sum(total / count, magnitude / count)


def _value_row(key, ts, value):
    return key, ts, value if type(value) is float else None, identity(value)


def _pairs(mapping):
    return tuple(sorted(dict(mapping).items()))


def _stored_rows(store, view):
    table = store.table(f"SELECT {_COLUMNS[view]} FROM {view}")
    for row in zip(*(column.to_pylist() for column in table.columns), strict=True):
        if view == "messages":
            *place, numbers, others, fingerprint, revision = row
            others = sorted((key, identity(json.loads(text))) for key, text in others)
            yield *place, tuple(sorted(numbers)), tuple(others), fingerprint, revision
        elif _COLUMNS[view] == _VALUE:
            *place, number, text = row
            # ClickHouse writes some large doubles out in full, which Python would read as integers.
            yield *place, number, identity(normal(json.loads(text)) if number is None else float(text))
        elif view in _LEVELS:
            yield *row[:-2], Sum(row[-2]), Sum(row[-1])
        elif view == "dead_letters":
            yield *row[:-1], tuple(row[-1])
        else:
            yield row

"""Seeded traffic with everything that devices get wrong."""

import json
import math
import random
import time
from collections import defaultdict

from tests.model import writing
from tests.model.checks import MAPS
from tests.model.store import DAY_MS, HOUR_MS, MINUTE_MS

# No age is near a limit of `PLANS` or near forgetTime, so it never matters just when a view is read.
_AGES_MS = [5 * MINUTE_MS, 3 * HOUR_MS, *(days * DAY_MS for days in (3, 20, 40, 120, 400))]
PLANS = {
    "default": {},
    "brief": {"retention_days": 10},
    "long": {"retention_days": 200},
    "archive": {"raw_days": 300},
    "thin": {"raw_days": 10},
    "few": {"max_keys": 5},
}
_ODD_NAMES = ["hall/3", "kazan-ı", "it's"]
_BAD_VALUES = [
    ("numbers", {"": 1.0}),
    ("numbers", {"bell\a": 1.0}),
    ("numbers", {"k" * 256: 1.0}),
    ("json", {"broken": "{"}),
    ("json", {"deep": "[" * 33 + "]" * 33}),
    ("texts", {"long": "x" * 65_537}),
]


def record_of(ts, values):
    record = {"ts": ts} | {name: {} for name in MAPS}
    for key, value in values.items():
        if isinstance(value, bool | str):
            record["booleans" if isinstance(value, bool) else "texts"][key] = value
        elif type(value) is float or (type(value) is int and abs(value) <= 2**53):
            record["numbers"][key] = float(value)
        else:
            record["json"][key] = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return record


def message_of(device, records, org="default", kind="telemetry", metadata=None):
    return {"org": org, "device": device, "kind": kind, "records": records, "metadata": metadata or {}}


class Traffic:
    """`devices` is how many each organisation has."""

    def __init__(self, seed, orgs=("default",), devices=6, keys=writing.KEYS):
        self._rng, self._keys = random.Random(seed), keys
        names = [*_ODD_NAMES, *(f"pump-{number}" for number in range(devices))][:devices]
        self.devices = [(org, name) for org in orgs for name in names]
        self._start_ms = time.time_ns() // 10**6 // MINUTE_MS * MINUTE_MS
        self._clocks = defaultdict(lambda: self._start_ms - 2 * MINUTE_MS)
        self._sent = defaultdict(list)

    def messages(self, count):
        return [self.message() for _ in range(count)]

    def message(self):
        rng = self._rng
        org, device = sender = rng.choice(self.devices)
        records = [self._record(sender) for _ in range(rng.choices([0, 1, 2, 7], [1, 80, 12, 4])[0])]
        kind = "attributes" if rng.random() < 0.1 else "telemetry"
        message = message_of(device, records, org, kind, rng.choice([{}, {"topic": "on"}]))
        if rng.random() < 0.02:
            names = [{"org": "nobody"}, {"device": ""}, {"device": "a\nb"}, {"device": "ç" * 300}]
            return rng.choice([b"not Avro", *(message | name for name in names)])
        return message

    def _record(self, sender):
        rng, sent = self._rng, self._sent[sender]
        fate = rng.choices(["new", "resent", "in part", "corrected", "late", "bad"], [56, 14, 4, 10, 13, 3])[
            0
        ]
        earlier = rng.choice(sent[-rng.choice([1, 5, 10**6]) :]) if sent else None
        if fate == "resent" and earlier:
            return self._reworded(earlier)
        if fate == "in part" and earlier:
            return earlier | {name: dict(list(earlier[name].items())[::2]) for name in MAPS}
        if fate == "bad":
            return self._bad_record()
        if fate == "corrected" and earlier:
            ts = earlier["ts"]
        elif fate == "late":
            ts = self._start_ms - rng.choice(_AGES_MS) + rng.randrange(-90, 90) * 1000
        else:
            # Slowly, so that even a long run leaves no device's clock in the future.
            ts = self._clocks[sender] = (
                self._clocks[sender] + 1 + rng.randrange(1 + 20_000 // (1 + len(sent)))
            )
        values = writing.random_values(rng, self._keys if rng.random() < 0.8 else [rng.choice(self._keys)])
        if rng.random() < 0.1:
            values[rng.choice(self._keys)] = rng.choice([math.nan, math.inf, -math.inf, None])
        sent.append(record_of(ts, values))
        return sent[-1]

    def _reworded(self, record):
        """The same values in another order, and at times a number as JSON or one more NaN."""
        rng = self._rng
        copy = record | {
            name: dict(rng.sample(list(record[name].items()), len(record[name]))) for name in MAPS
        }
        finite = [key for key, value in copy["numbers"].items() if math.isfinite(value)]
        if finite and rng.random() < 0.2:
            copy["json"][finite[0]] = f" {copy['numbers'].pop(finite[0])}"
        if rng.random() < 0.1:
            copy["numbers"]["unplugged"] = math.nan
        return copy

    def _bad_record(self):
        rng = self._rng
        record = record_of(self._start_ms, {"twice": 1})
        name, values = rng.choices(_BAD_VALUES, [5, 5, 5, 5, 5, 1])[0]
        flaws = [{"ts": self._start_ms // 1000}, {"ts": self._start_ms + DAY_MS}, {"texts": {"twice": "1"}}]
        return record | rng.choice([*flaws, {name: values}, {name: values}])

"""Far more messages than the model could follow, in an organisation of their own.

A message's device, time and numbers follow from its place in the stream, so the number sent says exactly
what the views must hold.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from pipeline import Producer
from pipeline.clock import DAY_MS, HOUR_MS, MINUTE_MS, now_ms
from pipeline.control.events import CreateOrg, Org
from pipeline.ingest.fleet import same_keys, telemetry
from tests.faults.load import LONGEST_LOAD_SECONDS
from tests.model.views import Difference

ORG = "bulk"

_DEVICES = 1000
_NAMES = pa.array(map(str, range(_DEVICES)))
_FACTORS = {"level": 1, "double": 2}
_LATE_EVERY, _LATE_MS = 47, 3 * HOUR_MS  # Longer than any run, so no two messages of a device share a time.
_RESENT_SHARE = 0.02
_TICK_SECONDS = 0.1
_MOST_A_TICK = 20_000
_PATIENCE_SECONDS = 600
_WIDTHS_MS = {"rollup_1m": MINUTE_MS, "rollup_1h": HOUR_MS, "rollup_1d": DAY_MS}
_COLUMNS = {
    "messages": "device, count(), uniqExact(ts)",
    "readings": "device, key, count(), sum(value), uniqExact(ts)",
    **dict.fromkeys(_WIDTHS_MS, "device, key, sum(count), sum(sum), uniqExact(ts), count()"),
    "latest": "device, key, max(toUnixTimestamp64Milli(ts)), sum(number), count()",
    "usage": "org, sum(messages), sum(data_points)",
    "dead_letters": "reason, count()",
}


class BulkLoad:
    """Sends from a thread of its own while it is entered. Some messages are late, and resends come on top."""

    def __init__(self, deployment, seed, messages_a_second):
        deployment.control.submit(CreateOrg(Org(ORG)))
        self._deployment, self._rate, self._rng = deployment, messages_a_second, np.random.default_rng(seed)
        self._start_ms, self._stop = now_ms(), threading.Event()
        self.distinct = self.sent = 0
        self.seconds = 0
        """From the first message until Kafka had acknowledged the last."""

    def __enter__(self):
        self._sending = ThreadPoolExecutor(1).submit(self._send)
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        if not failure:
            self._sending.result()

    def differences(self):
        """For each view that is not as it must be, its missing and its extra totals."""
        found = {}
        for view, wanted in self._expected().items():
            query = f"SELECT {_COLUMNS[view]} FROM {view} WHERE org = '{ORG}' GROUP BY ALL"
            if (held := {tuple(row.values()) for row in self._deployment.rows(query)}) != wanted:
                found[f"{view} of {ORG}"] = Difference(list(wanted - held), list(held - wanted))
        return found

    def lost_and_doubled(self):
        (held,) = self._deployment.rows(
            f"SELECT count() AS rows, uniqExact(device, ts) AS records FROM messages WHERE org = '{ORG}'"
        )
        return self.distinct - held["records"], held["rows"] - held["records"]

    def _send(self):
        started = time.monotonic()
        with Producer(settings=self._deployment.settings, timeout=_PATIENCE_SECONDS) as producer:
            while not self._stop.wait(_TICK_SECONDS):
                if (seconds := time.monotonic() - started) > LONGEST_LOAD_SECONDS:
                    break
                end = min(int(seconds * self._rate), self.distinct + _MOST_A_TICK)
                new = np.arange(self.distinct, end)
                places = np.concatenate([new, self._rng.integers(end, size=int(len(new) * _RESENT_SHARE))])
                producer.send_batch(self._messages(places))
                self.distinct, self.sent = end, self.sent + len(places)
        self.seconds = time.monotonic() - started

    def _messages(self, places):
        numbers = np.outer(_levels(places), list(_FACTORS.values())).ravel()
        maps = {"numbers": same_keys(list(_FACTORS), pa.array(numbers, pa.float64()))}
        return telemetry(
            pa.repeat(ORG, len(places)), _NAMES.take(places % _DEVICES), self._times(places), maps
        )

    def _times(self, places):
        return self._start_ms + places * 1000 // self._rate - _LATE_MS * (places % _LATE_EVERY == 0)

    def _expected(self):
        views = {view: set() for view in _COLUMNS}
        views["usage"].add((ORG, self.sent, self.distinct * len(_FACTORS)))
        for number, device in enumerate(_NAMES.to_pylist()[: self.distinct]):
            places = np.arange(number, self.distinct, _DEVICES)
            times, levels, count = self._times(places), _levels(places), len(places)
            views["messages"].add((device, count, count))
            for key, factor in _FACTORS.items():
                total = factor * int(levels.sum())
                views["readings"].add((device, key, count, total, count))
                views["latest"].add((device, key, int(times.max()), factor * int(levels[times.argmax()]), 1))
                for view, width_ms in _WIDTHS_MS.items():
                    buckets = len(np.unique(times // width_ms))
                    views[view].add((device, key, count, total, buckets, buckets))
        return views


def _levels(places):
    """Whole numbers, whose sum is exact in any order."""
    return 1 + places * 7919 % 10_007

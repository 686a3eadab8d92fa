"""One device's state, laid out so that a record costs one append and not one for each of its keys."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from operator import itemgetter

import msgspec

pack, unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.decode


class Window(msgspec.Struct, array_like=True, gc=False):
    """The newest records with one set of keys, oldest first. The last holds their latest values."""

    times: list[int] = []
    values: list[bytes] = []


class Device(msgspec.Struct, array_like=True, gc=False):
    newest_ms: int = -1
    fingerprints: bytes = b""
    windows: dict[bytes, Window] = {}
    """By the packed list of keys."""

    def is_new(self, ts: int, fingerprint: bytes, remembered: int) -> bool:
        if ts > self.newest_ms:
            self.newest_ms = ts
        elif fingerprint in self.fingerprints:
            return False
        self.fingerprints = (self.fingerprints + fingerprint)[-remembered * len(fingerprint) :]
        return True

    def add(self, keys: bytes, ts: int, values: bytes, max_data: int, horizon_ms: int) -> bool:
        """Returns whether the record may have moved a latest value."""
        window = self.windows.get(keys) or self.windows.setdefault(keys, Window())
        times = window.times
        moved = not times or ts > times[-1]
        place = len(times) if moved else bisect_right(times, ts)
        times.insert(place, ts)
        window.values.insert(place, values)
        while len(times) > max_data or (times[0] < horizon_ms and len(times) > 1):
            del times[0], window.values[0]
        return moved

    def series(self, max_data: int, horizon_ms: int) -> list[tuple[str, str, int, object]]:
        """What a reader sees, as `latest` or `recent`, key, timestamp and value."""
        by_key, by_time = defaultdict(list), itemgetter(0)
        for keys, window in self.windows.items():
            for key, *values in zip(unpack(keys), *map(unpack, window.values), strict=True):
                by_key[key] += zip(window.times, values, strict=True)
        rows = []
        for key, events in by_key.items():
            events.sort(key=by_time)
            rows.append(("latest", key, *max(events, key=by_time)))
            fresh = events[bisect_left(events, horizon_ms, key=by_time) :]
            rows += [("recent", key, *event) for event in fresh[-max_data:]]
        return rows


unpack_device = msgspec.msgpack.Decoder(Device).decode

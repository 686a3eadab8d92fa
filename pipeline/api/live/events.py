"""The values that moved between two commits, as each scope's server-sent events."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.api.live.watcher import Scope
from pipeline.api.parameters import MAX_NAMED_KEYS
from pipeline.api.texts import as_bytes, joined, on_one_line, quoted
from pipeline.columns import as_numpy, encoded, offsets_of, run_starts, spans
from pipeline.store import live
from pipeline.store.clickhouse import Store
from pipeline.store.live import Commits, Limits
from pipeline.store.reading import TooLarge


def read_updates(
    store: Store, scopes: Collection[Scope], since: Commits, upto: Commits, limits: Limits
) -> dict[Scope, bytes]:
    """For one scope that covers a whole organisation, or for any number that name their devices.

    Raises `TooLarge` if the updates together would pass `limits`.
    """
    keys = {key for each in scopes for key in each.keys} if all(each.keys for each in scopes) else set()
    keys = keys if len(keys) <= MAX_NAMED_KEYS else set()
    if devices := {(each.org, device) for each in scopes for device in each.devices}:
        moved = live.moved_on_devices(store, devices, keys, since, upto, limits)
        return _divided(moved, scopes, limits.bytes) if len(moved) else dict.fromkeys(scopes, b"")
    (scope,) = scopes
    moved = live.moved_in_org(store, scope.org, keys, since, upto, limits)
    update = as_bytes(_events(moved)) if len(moved) else b""
    if len(update) > limits.bytes:
        raise TooLarge
    return {scope: update}


def _divided(moved: pa.Table, scopes: Collection[Scope], max_bytes: int) -> dict[Scope, bytes]:
    moved = moved.sort_by([("org", "ascending"), ("device", "ascending")])
    org, device, key = (moved[name].combine_chunks() for name in ("org", "device", "key"))
    events = _events(moved)
    starts = np.flatnonzero(run_starts(encoded(org)[0], encoded(device)[0]))
    counts = np.diff(starts, append=len(moved))
    sizes = np.diff(offsets_of(as_numpy(pc.binary_length(events)))[np.append(starts, len(moved))])
    names = zip(org.take(starts).to_pylist(), device.take(starts).to_pylist(), strict=True)
    place_of = {name: place for place, name in enumerate(names)}

    updates, total_bytes = dict.fromkeys(scopes, b""), 0
    for scope in scopes:
        if places := [place_of[scope.org, each] for each in scope.devices if (scope.org, each) in place_of]:
            # Counted before the keys are filtered, so that it bounds the work as well as the memory.
            if (total_bytes := total_bytes + sizes[places].sum()) > max_bytes:
                raise TooLarge
            rows = spans(starts[places], counts[places])
            if scope.keys:
                rows = rows[as_numpy(pc.is_in(key.take(rows), pa.array(scope.keys)))]
            updates[scope] = as_bytes(events.take(rows)) if len(rows) else b""
    return updates


def _events(moved: pa.Table) -> pa.Array:
    device, key, ts, number, text = (
        moved[name].combine_chunks() for name in ("device", "key", "ts", "number", "text")
    )
    value = pc.if_else(pc.equal(text, ""), number.cast(pa.string()), on_one_line(text))
    names = 'data: {"device":', quoted(device), ',"key":', quoted(key)
    return joined(*names, ',"ts":', ts.cast(pa.string()), ',"value":', value, "}\n\n")

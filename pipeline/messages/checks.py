"""What makes a message or a record unacceptable. The gateway, import and workers all ask here."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.columns import (
    Ints,
    Mask,
    as_numpy,
    as_strings,
    encoded,
    grouped,
    offsets_of,
    owners,
    run_starts,
    spans,
)
from pipeline.messages import json_text
from pipeline.messages.limits import (
    MAX_FUTURE_MS,
    MAX_JSON_DEPTH,
    MAX_KEYS,
    MAX_NAME_BYTES,
    MAX_RECORDS,
    MAX_VALUE_BYTES,
    MIN_TIMESTAMP_MS,
    Reason,
)
from pipeline.messages.points import Layouts, Packed
from pipeline.messages.refusals import Refusal, refusals

_MAPS = ("numbers", "booleans", "texts", "json")
_SHOWN_KEY_CHARACTERS = 60


@dataclass(frozen=True)
class Checked:
    """Every record as it was sent, valid or not. The first five have one entry a record."""

    message: Ints
    index: Ints
    ts: Ints
    key_counts: Ints
    valid: Mask
    refused: list[Refusal]
    """The first fault of each refused message or record."""
    keys: pa.Array
    maps: list[Packed]
    """Numbers, booleans, texts and JSON."""
    parsed: pa.RecordBatch
    """What `json_text.inspect` found in the JSON."""


def check(messages: pa.RecordBatch, arrival_ms: Ints) -> Checked:
    """Check messages in the form of `wire.ARROW_SCHEMA` against the limits."""
    counts = as_numpy(messages["records"].value_lengths())
    sent = messages["records"].flatten()
    ts = as_numpy(sent.field("ts").cast(pa.int64()))
    keys, maps = _packed_maps(sent)
    _, _, texts, jsons = maps
    parsed = json_text.inspect(jsons.value)

    verdicts = _Verdicts(counts, keys)
    device, devices = encoded(messages["device"])
    for faulty, reason, detail in name_faults(devices):
        verdicts.messages(faulty[device], reason, f"the device id {detail}")
    verdicts.messages(counts > MAX_RECORDS, Reason.TOO_LARGE, f"has over {MAX_RECORDS:,} records")
    _check_times(verdicts, ts, arrival_ms[verdicts.message])
    key_counts = np.sum([each.sizes for each in maps], axis=0)
    verdicts.records(key_counts > MAX_KEYS, Reason.TOO_LARGE, f"the record has over {MAX_KEYS:,} keys")
    _check_keys(verdicts, keys, maps)
    _check_values(verdicts, texts, jsons, parsed)
    return Checked(
        verdicts.message, verdicts.index, ts, key_counts, verdicts.valid, verdicts.refused, keys, maps, parsed
    )


def name_faults(names: pa.Array) -> list[tuple[Mask, Reason, str]]:
    """Each way in which a key or a device id can be wrong, with the names that are."""
    size = as_numpy(pc.binary_length(names))
    control = as_numpy(pc.match_substring_regex(names, r"\p{Cc}"))
    return [
        (size == 0, Reason.INVALID, "is empty"),
        (size > MAX_NAME_BYTES, Reason.TOO_LARGE, f"is over {MAX_NAME_BYTES} bytes"),
        (control, Reason.INVALID, "has a control character"),
    ]


class _Verdicts:
    """Collects the first fault of each message and record."""

    def __init__(self, record_counts: Ints, keys: pa.Array) -> None:
        self.message = owners(record_counts)
        self.index = np.arange(len(self.message)) - offsets_of(record_counts)[self.message]
        self.valid = np.ones(len(self.message), bool)
        self.refused: list[Refusal] = []
        self._valid_messages = np.ones(len(record_counts), bool)
        self._keys = keys

    def messages(self, faulty: Mask, reason: Reason, detail: str) -> None:
        if len(rows := np.flatnonzero(faulty & self._valid_messages)):
            self.refused += refusals(rows, None, reason, detail)
            self._valid_messages[rows] = False
            self.valid &= self._valid_messages[self.message]

    def records(self, faulty: Mask, reason: Reason, detail: str) -> None:
        self._refuse(np.flatnonzero(faulty & self.valid), reason, detail)

    def points(self, record: Ints, key: Ints, reason: Reason, detail: str) -> None:
        rows, first = np.unique(record[self.valid[record]], return_index=True)
        names = self._keys.take(key[self.valid[record]][first]).to_pylist()
        self._refuse(rows, reason, [f"key {name[:_SHOWN_KEY_CHARACTERS]!r} {detail}" for name in names])

    def _refuse(self, rows: Ints, reason: Reason, details: str | list[str]) -> None:
        self.refused += refusals(self.message[rows], self.index[rows], reason, details)
        self.valid[rows] = False


class _Named(NamedTuple):
    """A `Packed` whose layouts still hold names."""

    layout: Ints
    counts: Ints
    names: pa.Array
    value: pa.Array


def _packed_maps(sent: pa.StructArray) -> tuple[pa.Array, list[Packed]]:
    """The distinct keys, and the points of each of the four maps."""
    maps = [_by_layout(sent.field(name)) for name in _MAPS]
    codes, keys = encoded(pa.concat_arrays([each.names for each in maps]))
    key_codes = np.split(codes, np.cumsum([len(each.names) for each in maps[:-1]]))
    return keys, [
        Packed(each.layout, Layouts(each.counts, key), each.value)
        for each, key in zip(maps, key_codes, strict=True)
    ]


def _by_layout(maps: pa.MapArray) -> _Named:
    offsets = as_numpy(maps.offsets)
    names, values = maps.values[offsets[0] : offsets[-1]].flatten()
    if not len(names):
        return _Named(np.zeros(len(maps), np.int64), np.zeros(1, np.int64), names, values)
    offsets = offsets - offsets[0]
    _, bounds, text = names.buffers()
    starts = np.frombuffer(bounds, np.int32)[names.offset :][: len(names) + 1]
    # Two maps have the same keys if those spell the same text, and are cut at the same places.
    spelling, spellings = encoded(as_strings(np.frombuffer(text, np.uint8), starts[offsets]))
    cuts, _ = encoded(as_strings(np.diff(starts), offsets))
    layout, first = grouped(cuts * len(spellings) + spelling)
    counts = (offsets[first + 1] - offsets[first]).astype(np.int64)
    return _Named(layout, counts, names.take(spans(offsets[first], counts)), values)


def _check_times(verdicts: _Verdicts, ts: Ints, arrival_ms: Ints) -> None:
    verdicts.records(
        ts < MIN_TIMESTAMP_MS,
        Reason.TIMESTAMP_TOO_SMALL,
        "the timestamp is before 1973: it looks like seconds, and milliseconds are expected",
    )
    verdicts.records(
        ts > arrival_ms + MAX_FUTURE_MS,
        Reason.FUTURE_TIMESTAMP,
        f"the timestamp is over {MAX_FUTURE_MS // 60_000} minutes after the message arrived",
    )


def _check_keys(verdicts: _Verdicts, keys: pa.Array, maps: list[Packed]) -> None:
    """Of the records whose four layouts are the same, one stands for all."""
    group, first = grouped(maps[0].layout)
    for each in filter(len, maps[1:]):
        group, first = grouped(each.layout * len(first) + group)
    samples = [each.layouts.take(each.layout[first]) for each in maps]
    sample = np.concatenate([owners(each.counts) for each in samples])
    key = np.concatenate([each.key for each in samples])

    def refuse(faulty_group: Ints, faulty_key: Ints, reason: Reason, detail: str) -> None:
        if len(faulty_group):
            groups, earliest = np.unique(faulty_group, return_index=True)
            rows = np.flatnonzero(np.isin(group, groups))
            verdicts.points(rows, faulty_key[earliest][np.searchsorted(groups, group[rows])], reason, detail)

    for faulty, reason, detail in name_faults(keys):
        refuse(sample[faulty[key]], key[faulty[key]], reason, detail)
    pairs = np.sort(sample * len(keys) + key)
    refuse(*np.divmod(pairs[~run_starts(pairs)], len(keys)), Reason.INVALID, "stands twice in the record")


def _check_values(verdicts: _Verdicts, texts: Packed, jsons: Packed, parsed: pa.RecordBatch) -> None:
    too_long = f"has a value over {MAX_VALUE_BYTES >> 10} KiB"
    for points, faulty, reason, detail in (
        (texts, as_numpy(pc.binary_length(texts.value)) > MAX_VALUE_BYTES, Reason.TOO_LARGE, too_long),
        (jsons, as_numpy(pc.binary_length(jsons.value)) > MAX_VALUE_BYTES, Reason.TOO_LARGE, too_long),
        (jsons, ~as_numpy(parsed["valid"]), Reason.INVALID, "is not valid JSON"),
        (jsons, as_numpy(parsed["too_deep"]), Reason.TOO_LARGE, f"is nested over {MAX_JSON_DEPTH} deep"),
    ):
        if faulty.any():
            verdicts.points(points.record[faulty], points.key[faulty], reason, detail)

"""What a message may hold, judged one record at a time. A message is a dict shaped as the Avro schema."""

import json
import math
import struct
import unicodedata
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

MAPS = ("numbers", "booleans", "texts", "json")
_YEAR_1973_MS = 94_694_400_000
_BITS = 2**64 - 1


class Sent(NamedTuple):
    """One value, as the device sent it."""

    key: str
    type: str
    value: float | str
    """A number, a text, or the JSON text of anything else."""


def message_fault(message):
    too_many = len(message["records"]) > 10_000
    return _name_fault(message["device"]) or ("too_large" if too_many else None)


def record_fault(record, arrival_ms):
    if record["ts"] < _YEAR_1973_MS:
        return "timestamp_too_small"
    if record["ts"] > arrival_ms + 15 * 60_000:
        return "future_timestamp"
    keys = [key for name in MAPS for key in record[name]]
    if len(keys) > 2000:
        return "too_large"
    if fault := next(filter(None, map(_name_fault, keys)), None):
        return fault
    if len(set(keys)) < len(keys):
        return "invalid"
    if any(len(text.encode()) > 65_536 for name in ("texts", "json") for text in record[name].values()):
        return "too_large"
    try:
        depths = [_depth(json.loads(text)) for text in record["json"].values()]
    except ValueError:
        return "invalid"
    return "too_large" if max(depths, default=0) > 32 else None


def sent_values(record):
    """Those of a valid record, without what is no value. Equal sets at one timestamp are duplicates."""
    values = [Sent(key, "number", each) for key, each in record["numbers"].items() if math.isfinite(each)]
    values += [Sent(key, "json", json.dumps(each)) for key, each in record["booleans"].items()]
    values += [Sent(key, "text", each) for key, each in record["texts"].items()]
    for key, text in record["json"].items():
        parsed = json.loads(text)
        if type(parsed) is float or (type(parsed) is int and abs(parsed) <= 2**53):
            values.append(Sent(key, "number", float(parsed)))
        elif parsed is not None:
            values.append(Sent(key, "json", text.strip()))
    return frozenset(values)


def fingerprint(values):
    total = 0
    for key, kind, value in values:
        if kind == "number":
            (bits,) = struct.unpack("Q", struct.pack("d", value + 0.0))
        else:
            bits = xxh3_64_intdigest(value.encode(), {"text": 1, "json": 2}[kind])
        total += _split_mix(xxh3_64_intdigest(key.encode()) ^ _split_mix(bits))
    return total & _BITS


def _split_mix(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _BITS
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _BITS
    return bits ^ bits >> 31


def _name_fault(name):
    if len(name.encode()) > 255:
        return "too_large"
    has_control = not name.isprintable() and any(unicodedata.category(each) == "Cc" for each in name)
    return "invalid" if has_control or not name else None


def _depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)

"""The `tidemark` command, with planted faults that a message sets off by the keys that it has."""

import ctypes
import os
import signal
from pathlib import Path

import pyarrow.compute as pc

from pipeline.batch import deciding, decoded_batch
from pipeline.cli.main import main

_FOLDER = Path(os.environ["TIDEMARK_DATA"])
_decode, _with_key_ids = decoded_batch.decode, deciding._with_key_ids


def decode(values, *rest):
    if pc.any(pc.match_substring(values, "crash in the decoder")).as_py():
        ctypes.string_at(0)
    return _decode(values, *rest)


def with_key_ids(output, *rest):
    keys = set(output.records.keys.take(output.records.numbers.key).to_pylist())
    if "bug" in keys or (keys and (_FOLDER / "bug in everything").exists()):
        raise ZeroDivisionError("a planted bug")
    if "memory" in keys:
        _held = b"\1" * (1900 << 20)
        signal.pause() if __name__ != "__main__" else os.kill(os.getpid(), signal.SIGKILL)
    if {"one half", "other half"} <= keys:
        os.abort()
    if "plain kill" in keys and __name__ == "__main__" and not (_FOLDER / "spared").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return _with_key_ids(output, *rest)


decoded_batch.decode, deciding._with_key_ids = decode, with_key_ids

if __name__ == "__main__":
    main()

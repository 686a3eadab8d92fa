"""Records that the store holds already."""

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.columns import Ints, Mask

_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1B54A32D192ED03)


def precedents(asked: pa.Table, stored: pa.Table) -> tuple[Mask, Ints, Mask]:
    """For each record asked about: whether it is stored, and how many are at its device and timestamp.

    Lastly, whether one of those is summarised.
    """
    moment = ["org", "device", "incarnation", "ts"]
    held = pl.DataFrame(stored)
    counts = held.group_by(moment).agg(count=pl.max("revision") + 1, any_summarised=pl.any("summarised"))
    answers = (
        pl.DataFrame(asked)
        .join(counts, moment, "left", maintain_order="left")
        .join(held, [*moment, "fingerprint"], "left", maintain_order="left")
    )
    return (
        answers["revision"].is_not_null().to_numpy(),
        answers["count"].fill_null(0).to_numpy(),
        answers["any_summarised"].fill_null(False).to_numpy(),
    )


def twins(device: Ints, ts: Ints, fingerprint: Ints) -> Ints:
    """A number for each record, which it shares with its copies in the batch."""
    identity = fingerprint ^ (ts.astype(np.uint64) * _ODD[0] + device.astype(np.uint64) * _ODD[1])
    return np.unique(identity, return_inverse=True)[1]


def after_a_twin(twin: Ints, stored: Mask) -> Mask:
    """Records of which an earlier copy in the batch is stored."""
    rows = np.arange(len(twin))
    first_stored = np.full(len(twin), len(twin))
    np.minimum.at(first_stored, twin[stored], rows[stored])
    return rows > first_stored[twin]

"""Records that share a device and a timestamp. A series has one value there, the last to arrive."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.batch.admission import Admitted
from pipeline.batch.budget import Budget
from pipeline.batch.context import Context
from pipeline.batch.store_lookups import Known, at_times
from pipeline.columns import Ints, Mask, order_by_time, run_starts
from pipeline.flows import FlowOutput, Saved
from pipeline.messages.fingerprint import number_bits, text_hashes
from pipeline.messages.records import Records
from pipeline.store.head import REPLACED, head_rows

_POINT_BYTES = 200
_SERIES = ["moment", "key"]
"""A series at a timestamp. A `moment` names a device and a timestamp by the first new record there."""


@dataclass(frozen=True)
class Overlap:
    """Points, with `moment`, `key`, `is_number` and the `hash` of their value."""

    held: pl.DataFrame
    """What the store has, with each one's `revision`."""
    saved: pl.DataFrame
    """What the flows would store, with each one's `row`."""
    already_held: Mask
    """The records whose values, as sent, are all what their series hold when their turn comes."""


class Moments(NamedTuple):
    of_record: Ints
    shared: Mask
    """The records whose moment a different record has too. Most batches have none."""


def moments_of(admitted: Admitted, known: Known, budget: Budget) -> Moments:
    """It reserves what comparing them will need, which also bounds the time that takes."""
    records = admitted.records
    order = np.flatnonzero(~known.stored_before)
    order = order[order_by_time(admitted.device[order], records.ts[order])]
    starts = run_starts(admitted.device[order], records.ts[order])
    moment, shared = np.arange(len(records)), known.revision > 0
    moment[order] = order[starts][np.cumsum(starts) - 1]
    shared[moment[known.twin != known.twin[moment]]] = True
    if (shared := shared[moment] & ~known.stored_before).any():
        budget.reserve(records.message[shared], (_POINT_BYTES * records.counts()[shared]).astype(np.float64))
    return Moments(moment, shared)


def overlap_of(
    moments: Moments, admitted: Admitted, known: Known, output: FlowOutput, context: Context
) -> Overlap | None:
    moment, shared = moments
    if not shared.any():
        return None
    storable = shared & ~(known.forgotten | known.ages.uncovered) & (output.saved_as == Saved.TELEMETRY)
    sent = _points(admitted.records, shared & (output.saved_as != Saved.ATTRIBUTES), moment)
    saved = _within_cap(_points(output.records, storable, moment), admitted, context)
    held = _held(
        pl.concat([sent, saved]).select(_SERIES).unique(maintain_order=True), admitted, known, context
    )
    already_held = np.zeros(len(moment), bool)
    already_held[_already_held(sent, saved, held, known.twin)] = True
    return Overlap(held, saved, already_held)


def replaced_rows(overlap: Overlap, admitted: Admitted, stored: Ints, revision: Ints) -> pa.RecordBatch:
    """One for each number that gives way to a value of the `stored` rows, which have these revisions."""
    added = overlap.saved.join(pl.DataFrame({"row": stored, "revision": revision}), "row")
    points = pl.concat([each.select(*_SERIES, "is_number", "revision") for each in (overlap.held, added)])
    replaced = points.filter("is_number", pl.col("revision") < pl.max("revision").over(_SERIES))
    moment = replaced["moment"].to_numpy()
    columns = {
        **admitted.senders.columns(admitted.device[moment]),
        "ts": admitted.records.ts[moment],
        "revision": replaced["revision"].to_numpy(),
        "number_keys": _as_arrow(replaced["key"] + "\n"),
    }
    return head_rows(REPLACED, len(replaced), columns)


def _points(records: Records, chosen: Mask, moment: Ints) -> pl.DataFrame:
    numbers, others = (each.filter(chosen[each.record]) for each in (records.numbers, records.others))
    row = np.concatenate([numbers.record, others.record]).astype(np.int64)
    return pl.DataFrame(
        {
            "row": row,
            "moment": moment[row],
            "key": records.keys.take(np.concatenate([numbers.key, others.key])),
            "is_number": np.arange(len(row)) < len(numbers),
            "hash": np.concatenate([number_bits(numbers.value), text_hashes(others.value)]),
        }
    )


def _within_cap(points: pl.DataFrame, admitted: Admitted, context: Context) -> pl.DataFrame:
    state, senders = context.control.state, admitted.senders
    org, kept = senders.org[admitted.device[points["row"].to_numpy()]], np.ones(len(points), bool)
    for at in np.unique(org).tolist():
        if not state.room_for_keys(senders.orgs[at]):
            kept &= (org != at) | points["key"].is_in(list(state.key_ids[senders.orgs[at]])).to_numpy()
    return points.filter(kept)


def _held(series: pl.DataFrame, admitted: Admitted, known: Known, context: Context) -> pl.DataFrame:
    series = series.filter(known.revision[series["moment"].to_numpy()] > 0)
    schema = {"row": pl.Int64, "revision": pl.Int64, "is_number": pl.Boolean, "hash": pl.UInt64}
    found = pl.DataFrame(schema=schema)
    if len(moment := series["moment"].to_numpy()):
        asked = at_times(admitted.senders, admitted.device[moment], admitted.records.ts[moment])
        asked = asked.append_column("key", _as_arrow(series["key"])).append_column(
            "row", pa.arange(0, len(moment))
        )
        found = pl.DataFrame(context.lookups.values_at(asked)).cast(pl.Schema(schema))
    return series[found["row"]].hstack(found.drop("row"))


def _already_held(sent: pl.DataFrame, saved: pl.DataFrame, held: pl.DataFrame, twin: Ints) -> list[int]:
    offered = pl.concat(
        [
            each.select(*_SERIES, "hash", "row")
            for each in (held.with_columns(row=pl.lit(-1, pl.Int64)), saved)
        ]
    )
    first_offers = offered.group_by(*_SERIES, "hash").agg(offered_by=pl.min("row"))
    records = (
        sent.join(first_offers, [*_SERIES, "hash"], "left")
        .group_by("moment", "row")
        .agg(offered=(pl.col("offered_by") < pl.col("row")).fill_null(False).all())
        .filter("offered")
    )
    # An offer may have been corrected since, but only by an earlier record of the batch.
    first_rows = saved.group_by("moment").agg(first_row=pl.min("row"))
    records = records.join(first_rows, "moment", "left")
    follows = (records["first_row"] < records["row"]).fill_null(False)
    moments = pl.col("moment").is_in(records.filter(follows)["moment"].implode())
    in_turn = _in_turn(sent.filter(moments), saved.filter(moments), held.filter(moments), twin)
    return [*records.filter(~follows)["row"], *in_turn]


def _in_turn(sent: pl.DataFrame, saved: pl.DataFrame, held: pl.DataFrame, twin: Ints) -> list[int]:
    """Whether a record is stored decides what the next is compared with, so these few go one at a time."""
    holds = {(moment, key): value for moment, key, value in held.select(*_SERIES, "hash").iter_rows()}
    as_sent, as_saved = (defaultdict[int, dict[tuple[int, str], int]](dict) for _ in range(2))
    for points, by_row in ((sent, as_sent), (saved, as_saved)):
        for row, moment, key, value in points.select("row", *_SERIES, "hash").iter_rows():
            by_row[row][moment, key] = value
    found, stored_twins = [], set()
    for row in sorted(as_sent.keys() | as_saved.keys()):
        if twin[row] in stored_twins:
            continue
        if as_sent[row] and as_sent[row].items() <= holds.items():
            found.append(row)
        elif as_saved[row]:
            holds |= as_saved[row]
            stored_twins.add(twin[row])
    return found


def _as_arrow(texts: pl.Series) -> pa.Array:
    return texts.rechunk().to_arrow().cast(pa.string())

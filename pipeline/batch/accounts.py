"""Who was seen and what was counted, as rows of the head."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.batch.admission import Admitted
from pipeline.clock import DAY_MS
from pipeline.columns import Ints, Mask, as_numpy, grouped
from pipeline.messages.avro.wire import RECEIPT_KEY
from pipeline.store.checkpoints import Checkpoint
from pipeline.store.head import CHECKPOINT, RECEIPT, SEEN, USAGE, head_rows


@dataclass(frozen=True)
class Tally:
    """What became of each message's records and values."""

    stored_records: Ints
    stored_points: Ints
    duplicates: Ints
    skipped: Ints
    refused: Ints


def counted(admitted: Admitted) -> Mask:
    """The messages that add to their organisation's message counter."""
    return admitted.accepted & ~admitted.batch.replayed


def arrival_rows(admitted: Admitted, has_readings: Mask) -> list[pa.RecordBatch]:
    """What holds of a message whatever its flow does: its device is online, and it is counted.

    A message's stored readings show the first of these by themselves.
    """
    return [_seen_rows(admitted, ~has_readings), usage_rows(admitted, "messages", counted(admitted))]


def _seen_rows(admitted: Admitted, chosen: Mask) -> pa.RecordBatch:
    batch, senders, present = admitted.batch, admitted.senders, admitted.accepted & ~admitted.erased & chosen
    last_seen = np.full(len(senders), -1)
    np.maximum.at(last_seen, senders.of_message[present], batch.arrival_ms[present])
    devices = np.flatnonzero(last_seen >= 0)
    return head_rows(SEEN, len(devices), {**senders.columns(devices), "arrived_at": last_seen[devices]})


def usage_rows(
    admitted: Admitted, counter: Literal["messages", "data_points"], counts: Ints | Mask
) -> pa.RecordBatch:
    """`counts` says what each message adds to the counter."""
    batch, senders, rows = admitted.batch, admitted.senders, np.flatnonzero(counts)
    org, day, partition = (
        senders.org[senders.of_message[rows]],
        batch.arrival_ms[rows] // DAY_MS,
        batch.partition[rows],
    )
    group, first = grouped((org << 16 | day) << 16 | partition)
    columns = {
        "org": [senders.orgs[place] for place in org[first].tolist()],
        "partition": partition[first],
        "arrived_at": day[first] * DAY_MS,
        "note": _totals(group, {counter: counts[rows]}),
    }
    return head_rows(USAGE, len(first), columns)


def receipt_rows(admitted: Admitted, tally: Tally, now_ms: int) -> pa.RecordBatch:
    batch = admitted.batch
    asked = pc.map_lookup(batch.messages["metadata"], RECEIPT_KEY, "first")
    rows = np.flatnonzero(as_numpy(asked.is_valid()) & admitted.settled & ~batch.replayed)
    rows = rows[as_numpy(pc.match_substring_regex(asked.take(rows), "^[0-9]{1,18}$"))]
    receipt = as_numpy(asked.take(rows).cast(pa.int64()))
    group, first = grouped(grouped(receipt)[0] << 16 | batch.partition[rows])
    counts = {"messages": np.ones(len(rows), bool)} | {name: each[rows] for name, each in vars(tally).items()}
    columns = {
        "partition": batch.partition[rows[first]],
        "ts": np.full(len(first), now_ms),
        "note": _totals(group, counts, receipt=receipt[first]),
    }
    return head_rows(RECEIPT, len(first), columns)


def checkpoint_rows(checkpoints: Mapping[int, Checkpoint]) -> pa.RecordBatch:
    notes = list(map(msgspec.json.encode, checkpoints.values()))
    return head_rows(CHECKPOINT, len(notes), {"partition": list(checkpoints), "note": notes})


def _totals(group: Ints, counts: Mapping[str, Ints | Mask], **others: Ints) -> list[str]:
    """A note for each group. `others` have one entry a group."""
    fields = {name: np.bincount(group, each).astype(np.int64) for name, each in counts.items()} | others
    rows = zip(*(each.tolist() for each in fields.values()), strict=True)
    return [msgspec.json.encode(dict(zip(fields, row, strict=True))).decode() for row in rows]

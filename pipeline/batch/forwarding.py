"""Send messages on to their devices' homes, and take each forwarded message once."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow.compute as pc

from pipeline.batch.decoded_batch import DecodedBatch
from pipeline.broker.delivery import Outgoing
from pipeline.columns import Ints, Mask, as_numpy, run_starts, stable_order
from pipeline.messages.envelope import REPLAYED, Envelope
from pipeline.store.checkpoints import Checkpoint, Taken

# With one message of the largest size on top, an envelope still fits the topic.
_ENVELOPE_BYTES = 512 << 10
_BYTES_BESIDE_A_VALUE = 64
_BYTES_A_REPLAYED_RECORD = 3


def first_deliveries(
    inbox: DecodedBatch, due: Mask, checkpoints: Mapping[int, Checkpoint]
) -> tuple[Mask, dict[int, Taken]]:
    """Leave out what a partition forwarded again after a crash. Also gives each home's new marks."""
    first = due.copy()
    taken = {partition: dict(checkpoint.taken) for partition, checkpoint in checkpoints.items()}
    for start, envelope in inbox.envelopes:
        if envelope.source == REPLAYED or not due[start]:
            continue
        marks = taken[int(inbox.partition[start])]
        generation, place = mark = marks.get(envelope.source, (0, -1))
        rows = slice(start, start + len(envelope.values))
        # After a gap, the sender knows that an envelope was lost, and sends them all again.
        after_gap = envelope.follows is not None and mark < (envelope.generation, envelope.follows)
        if after_gap or envelope.generation < generation:
            first[rows] = False
            continue
        if envelope.generation == generation:
            first[rows] = np.array(envelope.places) > place
        marks[envelope.source] = max(mark, (envelope.generation, envelope.places[-1]))
    return first, taken


def envelopes(
    inbox: DecodedBatch, away: Mask, home: Ints, checkpoints: Mapping[int, Checkpoint]
) -> Iterator[Outgoing]:
    if not len(rows := np.flatnonzero(away)):
        return
    sizes = as_numpy(pc.binary_length(inbox.values)).astype(np.int64) + _BYTES_BESIDE_A_VALUE
    for row, records in inbox.replays.items():
        sizes[row] += _BYTES_A_REPLAYED_RECORD * len(records)
    replayed = inbox.replayed
    route = inbox.partition << 16 | home
    rows = rows[stable_order(route[rows])]
    for same_route in np.split(rows, np.flatnonzero(run_starts(route[rows]))[1:]):
        source, follows = int(inbox.partition[same_route[0]]), None
        filled = np.cumsum(sizes[same_route]) - sizes[same_route]
        for part in np.split(same_route, np.flatnonzero(run_starts(filled // _ENVELOPE_BYTES))[1:]):
            envelope = Envelope(
                values=as_numpy(inbox.values.take(part)).tolist(),
                partitions=inbox.first_partition[part].tolist(),
                offsets=inbox.first_offset[part].tolist(),
                arrivals_ms=inbox.arrival_ms[part].tolist(),
                judged_ms=inbox.judged_ms[part].tolist(),
                replays={at: inbox.replays[part[at]] for at in np.flatnonzero(replayed[part]).tolist()},
                source=source,
                generation=checkpoints[source].generation,
                places=inbox.place[part].tolist(),
                follows=follows,
            )
            follows = envelope.places[-1]
            yield Outgoing(int(home[part[0]]), envelope.encode())

"""Send messages on to their devices' homes, and take each forwarded message once."""

from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from pipeline.batch.admission import Admitted
from pipeline.batch.fetched import Fetched
from pipeline.broker.delivery import Outgoing
from pipeline.columns import Mask, as_numpy, run_starts, stable_order
from pipeline.messages.envelope import REPLAYED, Envelope
from pipeline.store.checkpoints import Checkpoint

# With one message of the largest size on top, an envelope still fits the topic.
_ENVELOPE_BYTES = 512 << 10
_BYTES_BESIDE_A_VALUE = 64
_BYTES_A_REPLAYED_RECORD = 3


def first_deliveries(
    fetched: Fetched, due: Mask, checkpoints: Mapping[int, Checkpoint]
) -> tuple[Mask, dict[int, Checkpoint]]:
    """Leave out what a partition forwarded again after a crash, and note in each home what it has taken.

    The due messages of an envelope must be consecutive, and follow any that were due before.
    """
    first = due.copy()
    taken = {partition: dict(checkpoint.taken) for partition, checkpoint in checkpoints.items()}
    for start, envelope in fetched.envelopes:
        rows = slice(start, start + len(envelope.values))
        if envelope.source == REPLAYED or not len(places := np.array(envelope.places)[due[rows]]):
            continue
        marks = taken[int(fetched.partition[start])]
        generation, place = mark = marks.get(envelope.source, (0, -1))
        # After a gap, the sender knows that an envelope was lost, and sends them all again.
        after_gap = envelope.follows is not None and mark < (envelope.generation, envelope.follows)
        if after_gap or envelope.generation < generation:
            first[rows] = False
            continue
        if envelope.generation == generation:
            first[rows] &= np.array(envelope.places) > place
        marks[envelope.source] = max(mark, (envelope.generation, int(places[-1])))
    return first, {at: replace(point, taken=taken[at]) for at, point in checkpoints.items()}


def envelopes(admitted: Admitted, checkpoints: Mapping[int, Checkpoint]) -> Iterator[Outgoing]:
    """The messages that landed outside their home, packed for it."""
    if not len(rows := np.flatnonzero(admitted.away)):
        return
    batch, home = admitted.batch, admitted.senders.home[admitted.senders.of_message]
    sizes = batch.size + _BYTES_BESIDE_A_VALUE
    for row, records in batch.replays.items():
        sizes[row] += _BYTES_A_REPLAYED_RECORD * len(records)
    replayed = batch.replayed
    route = batch.partition << 16 | home
    rows = rows[stable_order(route[rows])]
    for same_route in np.split(rows, np.flatnonzero(run_starts(route[rows]))[1:]):
        source, follows = int(batch.partition[same_route[0]]), None
        filled = np.cumsum(sizes[same_route]) - sizes[same_route]
        for part in np.split(same_route, np.flatnonzero(run_starts(filled // _ENVELOPE_BYTES))[1:]):
            envelope = Envelope(
                values=as_numpy(batch.values.take(part)).tolist(),
                partitions=batch.first_partition[part].tolist(),
                offsets=batch.first_offset[part].tolist(),
                arrivals_ms=batch.arrival_ms[part].tolist(),
                judged_ms=batch.judged_ms[part].tolist(),
                replays={at: batch.replays[part[at]] for at in np.flatnonzero(replayed[part]).tolist()},
                source=source,
                generation=checkpoints[source].generation,
                places=batch.place[part].tolist(),
                follows=follows,
            )
            follows = envelope.places[-1]
            yield Outgoing(int(home[part[0]]), envelope.encode())

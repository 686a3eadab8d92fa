"""How far a batch moves each partition's checkpoint."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from pipeline.batch.fetched import Fetched
from pipeline.batch.forwarding import first_deliveries
from pipeline.columns import Mask
from pipeline.control.state import Homes
from pipeline.store.checkpoints import Checkpoint


class Outdated(Exception):
    """The topic or the homes have changed since the partitions were claimed, or an offset has expired."""


def progress(
    fetched: Fetched, checkpoints: Mapping[int, Checkpoint], homes: Homes
) -> tuple[Mask, dict[int, Checkpoint]]:
    """The messages that are due, and the new checkpoints of the partitions that move."""
    points = dict(checkpoints)
    for partition, start, end, newest_ms in fetched.spans:
        point = points[partition]
        if start != point.offset:  # Kafka no longer has the offset, and the consumer has jumped.
            raise Outdated
        points[partition] = replace(point, offset=end, newest_ms=max(point.newest_ms, newest_ms), starts=0)
    if homes.hold:
        points = {
            at: replace(point, offset=min(point.offset, homes.offsets.get(at, 0)))
            for at, point in points.items()
        }
    moved = {at: point for at, point in points.items() if point.offset > checkpoints[at].offset}
    ends = np.zeros(max(checkpoints) + 1, np.int64)
    ends[list(moved)] = [point.offset for point in moved.values()]
    return first_deliveries(fetched, fetched.offset < ends[fetched.partition], moved)

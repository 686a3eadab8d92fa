"""An organisation whose flow is slow falls behind in a partition, and the others go on without it.

Its messages stay in Kafka. The partition's checkpoint says where they begin, so their order is kept, and a
crash loses neither them nor their place.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from pipeline.batch.decoded_batch import DecodedBatch, Slice
from pipeline.batch.forwarding import first_deliveries
from pipeline.batch.pace import Pace
from pipeline.batch.senders import Senders
from pipeline.columns import Mask, as_numpy
from pipeline.store.checkpoints import Checkpoint


@dataclass
class Portion:
    """The next messages of an organisation that is behind."""

    org: str
    partition: int
    inbox: DecodedBatch
    due: Mask
    reached: Checkpoint
    """Where the organisation stands after them."""
    pace: Pace


def _of_org(senders: Senders, org: str) -> Mask:
    """Which messages are the organisation's."""
    return np.array([each == org for each in senders.orgs], bool)[senders.org[senders.of_message]]


def waiting(inbox: DecodedBatch, senders: Senders, checkpoints: Mapping[int, Checkpoint]) -> Mask:
    """The messages whose organisation is behind in their partition."""
    place = {org: at for at, org in enumerate(senders.orgs)}
    lanes = [
        partition << 32 | place[org]
        for partition, point in checkpoints.items()
        for org in point.behind.keys() & place.keys()
    ]
    if not lanes:
        return np.zeros(len(inbox), bool)
    return np.isin(inbox.partition << 32 | senders.org[senders.of_message], lanes)


def left_behind(
    reached: Mapping[int, Checkpoint],
    before: Mapping[int, Checkpoint],
    orgs: Collection[str],
    inbox: DecodedBatch,
    senders: Senders,
) -> dict[int, Checkpoint]:
    """`reached`, with the organisations still at `before` in each partition that has messages of theirs."""
    points = dict(reached)
    for org in orgs:
        for partition in points.keys() & np.unique(inbox.partition[_of_org(senders, org)]).tolist():
            start = replace(before[partition], behind={})
            points[partition] = replace(points[partition], behind={org: start} | points[partition].behind)
    return points


def portion_of(
    inbox: DecodedBatch,
    senders: Senders,
    org: str,
    last: Slice,
    point: Checkpoint,
    records: float,
    pace: Pace,
) -> Portion:
    """Whole messages of `inbox`, which ends with the slice `last`, until they hold over `records` records."""
    lane, theirs = point.behind[org], _of_org(senders, org)
    sizes = as_numpy(inbox.messages["records"].value_lengths()) * theirs
    enough = inbox.offset[np.cumsum(sizes) > records][:1] + 1
    end = min(last.end, point.offset, *enough.tolist())
    due, taken = first_deliveries(inbox, inbox.offset < end, {last.partition: lane})
    newest_ms = int(inbox.appended_ms[inbox.offset < end].max(initial=lane.newest_ms))
    reached = replace(lane, offset=end, newest_ms=newest_ms, taken=taken[last.partition])
    return Portion(org, last.partition, inbox, due & theirs, reached, pace)


def moved_on(point: Checkpoint, org: str, lane: Checkpoint) -> Checkpoint:
    """`point`, once the organisation has come as far as `lane`."""
    behind = {name: each for name, each in (point.behind | {org: lane}).items() if each.offset < point.offset}
    return replace(point, behind=behind)

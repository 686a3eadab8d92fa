"""Where to read each partition from, given its checkpoint and what Kafka holds now."""

import logging
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from pipeline import metrics
from pipeline.broker.topics import MESSAGES, Topics
from pipeline.store.checkpoints import Checkpoint

log = logging.getLogger(__name__)


def resume_points(
    topics: Topics,
    partitions: Collection[int],
    stored: Mapping[int, Checkpoint],
    epoch: int,
    new: Collection[int],
) -> dict[int, Checkpoint]:
    """Where Kafka has reused offsets, a new generation begins, numbered by the owner's `epoch`.

    A start is counted in the partitions that are `new` to this process, wherever messages wait.
    """
    topic_id = topics.describe(MESSAGES).id
    first, end = topics.first_offsets(MESSAGES, partitions), topics.end_offsets(MESSAGES, partitions)
    points = {partition: stored.get(partition, Checkpoint()) for partition in partitions}
    rewritten = _rewritten_from(topics, points)
    for partition, point in points.items():
        if point.topic_id != topic_id:
            if point.topic_id:
                log.warning("partition %d is of a new topic: reading it from the start", partition)
            point = Checkpoint(topic_id, epoch, taken=point.taken)
        elif (offset := rewritten.get(partition, end[partition])) < point.offset:
            log.error("Kafka has lost the end of partition %d: reading on from offset %d", partition, offset)
            point = replace(point, generation=epoch, offset=offset)
        if (lost := first[partition] - point.settled.offset) > 0:
            log.error(
                "DATA LOST: offsets %d to %d of partition %d expired in Kafka before they were read",
                *(point.settled.offset, first[partition] - 1, partition),
            )
            metrics.expired_offsets.inc(lost)
        point = _from(point, first[partition])
        points[partition] = _started(point, end[partition]) if partition in new else point
    return points


def _from(point: Checkpoint, first: int) -> Checkpoint:
    """With no offset before `first`, and no organisation behind that has come as far as the others."""
    offset = max(point.offset, first)
    positions = {org: _from(position, first) for org, position in point.behind.items()}
    behind = {org: position for org, position in positions.items() if position.offset < offset}
    return replace(point, offset=offset, within=point.within if offset == point.offset else 0, behind=behind)


def _started(point: Checkpoint, end: int) -> Checkpoint:
    behind = {org: _started(position, point.offset) for org, position in point.behind.items()}
    return replace(point, starts=point.starts + (point.offset < end), behind=behind)


def still_valid(topics: Topics, checkpoints: Mapping[int, Checkpoint]) -> bool:
    """Whether what was fetched before this call really follows the checkpoints."""
    topic = topics.describe(MESSAGES)
    same_topic = all(point.topic_id == topic.id for point in checkpoints.values())
    return same_topic and not _rewritten_from(topics, checkpoints)


def _rewritten_from(topics: Topics, checkpoints: Mapping[int, Checkpoint]) -> dict[int, int]:
    """A message behind a checkpoint that arrived after all that was read has taken a lost one's offset."""
    read = {partition: point.newest_ms for partition, point in checkpoints.items() if point.newest_ms}
    newer = topics.offsets_after(MESSAGES, read)
    return {
        partition: offset
        for partition, offset in newer.items()
        if 0 <= offset < checkpoints[partition].offset
    }

"""Take suspect messages in smaller and smaller pieces, until the one that fails stands alone."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np

from pipeline.batch.decoded_batch import Poison, decoded_batch
from pipeline.batch.fetched import Fetched, Span
from pipeline.broker.topics import MESSAGES
from pipeline.errors import Unavailable
from pipeline.messages.avro.decode import Registered
from pipeline.store.checkpoints import Checkpoint
from pipeline.worker.partition_owner import PartitionOwner
from pipeline.worker.poison.sandbox import Sandbox, Trial
from pipeline.worker.rereading import reread
from pipeline.worker.services import Services

log = logging.getLogger(__name__)

SUSPECT_STARTS = 3
"""The start that follows two deaths at the same offset."""

_PARTS = 8
_PROOFS = 3
_SUSPECT_BATCHES = 2  # A worker decodes one batch while it stores the one before.


def store_suspect_batches(services: Services, owner: PartitionOwner, registered: Registered | None) -> None:
    """Where workers keep dying, commit only pieces that a child process has got through."""
    suspects = [at for at, point in owner.checkpoints.items() if point.starts >= SUSPECT_STARTS]
    with Sandbox(services.settings, services.stopping) as sandbox:
        for partition, end in services.topics.end_offsets(MESSAGES, suspects).items() if suspects else ():
            log.warning(
                "workers keep dying in partition %d: trying its messages in a child process", partition
            )
            left = _SUSPECT_BATCHES
            while left and (start := owner.offsets[partition]) < end:
                fetched = reread(services.settings, partition, start, end)
                owner.check()
                had_poison = _store_in_pieces(fetched, sandbox, owner, registered)
                left = _SUSPECT_BATCHES if had_poison else left - 1


def poison_in_backlog(
    services: Services, fetched: Fetched, org: str, position: Checkpoint
) -> dict[int, Poison]:
    log.warning("workers may be dying of the backlog of %s: trying it in a child process", org)
    with Sandbox(services.settings, services.stopping) as sandbox:
        return _find_poison(Trial(fetched, {}, position, org), sandbox)


def _store_in_pieces(
    fetched: Fetched, sandbox: Sandbox, owner: PartitionOwner, registered: Registered | None
) -> bool:
    """Returns whether any message was poison."""
    partition, pieces, had_poison = fetched.spans[0].partition, [fetched], False
    while pieces:
        piece, point = pieces.pop(0), owner.checkpoints[partition]
        trial, poison = Trial(piece, {}, point), {}
        if len(np.unique(piece.offset)) <= 1:
            poison = _find_poison(trial, sandbox)
        elif sandbox.failure(trial):
            pieces[:0] = _split(piece)
            continue
        owner.check()
        owner.commit_batch(batch := decoded_batch(piece, registered, poison))
        if (point := owner.checkpoints[partition]).offset < piece.spans[-1].end:
            raise Unavailable("workers are held")
        had_poison |= bool(poison)
        if pieces:
            # The cause may be a flow, which would fail on many more. The others need not wait for those.
            orgs = {
                batch.messages["org"][row].as_py() for row in poison
            } & owner.context.control.state.orgs.keys()
            position = msgspec.structs.replace(point, behind={}, starts=SUSPECT_STARTS)
            behind = dict.fromkeys(orgs, position) | point.behind
            owner.checkpoints = owner.checkpoints | {partition: msgspec.structs.replace(point, behind=behind)}
    return had_poison


def _split(fetched: Fetched) -> Iterator[Fetched]:
    """Between offsets, since a partition's checkpoint cannot stand within an envelope."""
    first, last, offsets = fetched.spans[0], fetched.spans[-1], np.unique(fetched.offset)
    cuts = [int(part[0]) for part in np.array_split(offsets, min(_PARTS, len(offsets)))[1:]]
    for start, end in pairwise([first.start, *cuts, last.end]):
        head, tail = np.searchsorted(fetched.offset, [start, end]).tolist()
        newest_ms = (
            max(span.newest_ms for span in fetched.spans)
            if end == last.end
            else int(fetched.appended_ms[:tail].max())
        )
        yield fetched.between(head, tail, [Span(first.partition, start, end, newest_ms)])


def _find_poison(trial: Trial, sandbox: Sandbox) -> dict[int, Poison]:
    fetched = trial.fetched
    if not len(fetched) or not (cause := sandbox.failure(trial)):
        return {}
    if len(fetched) > 1:
        return {
            int(rows[row]): poison
            for rows in np.array_split(np.arange(len(fetched)), min(_PARTS, len(fetched)))
            for row, poison in _find_poison(replace(trial, fetched=fetched.take(rows)), sandbox).items()
        }
    # A fault that spares an ordinary reading and strikes this message every time is no outage or stray kill.
    for _ in range(_PROOFS - 1):
        if general := sandbox.failure(None):
            raise Unavailable(f"a child process fails even on an ordinary reading: {general}")
        if not sandbox.failure(trial):
            return {}
    log.error(
        "the message at offset %d of partition %d kills workers, and becomes a dead letter: %s",
        *(fetched.first_offset[0], fetched.first_partition[0], cause),
    )
    poison = Poison(f"the message kills workers: {cause}", decodes=True)
    return {0: poison._replace(decodes=not sandbox.failure(replace(trial, poison={0: poison})))}

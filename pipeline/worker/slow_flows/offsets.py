"""Which organisations are behind in each partition, and where each of them stands."""

import logging
from collections.abc import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from pipeline.batch.admission import Admitted, admit
from pipeline.batch.budget import Budget, OverBudget
from pipeline.batch.context import Context
from pipeline.batch.deciding import Decision, decide
from pipeline.clock import now_ms
from pipeline.columns import Mask
from pipeline.store.checkpoints import Checkpoint

log = logging.getLogger(__name__)


def decide_for_those_in_step(
    arrived: Admitted,
    before: Mapping[int, Checkpoint],
    reached: Mapping[int, Checkpoint],
    context: Context,
    budget: Budget,
) -> tuple[Decision, dict[int, Checkpoint]]:
    """Decide the batch without the organisations that are behind, or that go over the budget now.

    `before` and `reached` are the checkpoints on either side of it. It gives `reached` with those
    organisations noted.
    """
    while True:
        waiting = _waiting(arrived, reached)
        admitted = admit(arrived.batch, arrived.senders, arrived.due & ~waiting) if waiting.any() else arrived
        try:
            return decide(admitted, context, budget, now_ms()), _with_schemas(reached, arrived.batch.schemas)
        except OverBudget as over:
            log.info("going on without %s", over)
            reached = _left_behind(over.orgs, arrived, before, reached)


def moved_on(point: Checkpoint, org: str, position: Checkpoint) -> Checkpoint:
    """`point`, once the organisation has come as far as `position`."""
    behind = {
        name: each for name, each in (point.behind | {org: position}).items() if each.offset < point.offset
    }
    return replace(point, behind=behind)


def _waiting(arrived: Admitted, checkpoints: Mapping[int, Checkpoint]) -> Mask:
    """The messages whose organisation is behind in their partition."""
    senders = arrived.senders
    place = {org: at for at, org in enumerate(senders.orgs)}
    behind = [
        partition << 32 | place[org]
        for partition, point in checkpoints.items()
        for org in point.behind.keys() & place.keys()
    ]
    if not behind:
        return np.zeros(len(arrived.batch), bool)
    return np.isin(arrived.batch.partition << 32 | senders.org[senders.of_message], behind)


def _left_behind(
    orgs: Collection[str],
    arrived: Admitted,
    before: Mapping[int, Checkpoint],
    reached: Mapping[int, Checkpoint],
) -> dict[int, Checkpoint]:
    """`reached`, with the organisations still at `before` in each partition that has records of theirs."""
    points, senders = dict(reached), arrived.senders
    partition, org_of_record = arrived.batch.partition[arrived.records.message], senders.org[arrived.device]
    for org in orgs:
        for at in np.unique(partition[org_of_record == senders.orgs.index(org)]).tolist():
            start = replace(before[at], behind={}, starts=0)
            points[at] = replace(points[at], behind={org: start} | points[at].behind)
    return points


def _with_schemas(
    checkpoints: Mapping[int, Checkpoint], schemas: dict[int, tuple[str, ...]]
) -> dict[int, Checkpoint]:
    """So that waiting messages can be decoded again, whatever the Schema Registry loses meanwhile."""
    return {
        at: replace(
            point,
            behind={org: replace(each, schemas=each.schemas | schemas) for org, each in point.behind.items()},
        )
        for at, point in checkpoints.items()
    }

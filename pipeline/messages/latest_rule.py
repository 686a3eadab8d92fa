"""When a series' latest value moves: only to a strictly newer timestamp, so the first of equals stays.

Events are grouped by series, and `counts` gives the size of each group, which is at least 1. Within a group,
events with equal timestamps must be in arrival order. A timestamp of -1 stands for no value.
"""

import numpy as np

from pipeline.columns import Ints, Mask, offsets_of


def moves_latest(ts: Ints, counts: Ints, stored_ts: Ints) -> Mask:
    """True for each event that becomes its series' latest value, when they are taken in the given order."""
    if len(ts) == len(counts):
        return ts > stored_ts
    span = int(max(ts.max(), stored_ts.max())) + 2
    if span * len(counts) >> 63:  # Ranks compare as the timestamps do, and cannot overflow.
        ranks = np.unique(np.concatenate([ts, stored_ts]), return_inverse=True)[1]
        return moves_latest(ranks[: len(ts)], counts, ranks[len(ts) :])
    # Raising each series above the one before lets one running maximum serve them all.
    base = np.arange(len(counts)) * span
    raised = np.repeat(base, counts)
    raised += ts
    newest_before = np.roll(raised, 1)
    newest_before[offsets_of(counts)[:-1]] = base + stored_ts
    return raised > np.maximum.accumulate(newest_before, out=newest_before)


def latest_events(ts: Ints, counts: Ints, stored_ts: Ints) -> Ints:
    """For each series, the event that is its latest value in the end, or -1 if the stored value stays."""
    moved = np.where(moves_latest(ts, counts, stored_ts), np.arange(len(ts)), -1)
    return moved if len(ts) == len(counts) else np.maximum.reduceat(moved, offsets_of(counts)[:-1])

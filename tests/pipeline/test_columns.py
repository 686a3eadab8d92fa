import numpy as np
import pytest

from pipeline.columns import grouped, order_by_time, take_lists


@pytest.mark.parametrize(("groups", "span_ms"), [(3, 5), (1000, 1 << 30), (1 << 21, 1 << 42)])
def test_rows_are_ordered_stably_however_far_apart_their_times(groups, span_ms):
    dice = np.random.default_rng(0)
    group, ts = (dice.choice(dice.integers(limit, size=50), 5000) for limit in (groups, span_ms))
    assert order_by_time(group, ts).tolist() == np.lexsort((ts, group)).tolist()


@pytest.mark.parametrize(("low", "high", "rows"), [(0, 1, 0), (0, 7, 500), (-5, 5, 500), (0, 1 << 60, 500)])
def test_groups_are_numbered_by_first_appearance(low, high, rows):
    dice = np.random.default_rng(0)
    codes = dice.choice(dice.integers(low, high, 20), rows)
    distinct = list(dict.fromkeys(codes.tolist()))
    group, first = grouped(codes)
    assert group.tolist() == list(map(distinct.index, codes))
    assert first.tolist() == list(map(codes.tolist().index, distinct))


@pytest.mark.parametrize("kind", [bool, np.uint32, np.float64])
@pytest.mark.parametrize("chosen", [[], [1], [2, 1, 0, 2]])
def test_lists_are_taken_whole(kind, chosen):
    lists = [[1, 0], [], [0, 1, 1]]
    taken = take_lists(np.array([1, 0, 0, 1, 1], kind), np.array([2, 0, 3]), np.array(chosen, int))
    assert (taken.dtype, taken.tolist()) == (kind, [item for at in chosen for item in lists[at]])

import numpy as np
import pytest

from pipeline.columns import order_by_time


@pytest.mark.parametrize(("groups", "span_ms"), [(3, 5), (1000, 1 << 30), (1 << 21, 1 << 42)])
def test_rows_are_ordered_stably_however_far_apart_their_times(groups, span_ms):
    dice = np.random.default_rng(0)
    group, ts = (dice.choice(dice.integers(limit, size=50), 5000) for limit in (groups, span_ms))
    assert order_by_time(group, ts).tolist() == np.lexsort((ts, group)).tolist()

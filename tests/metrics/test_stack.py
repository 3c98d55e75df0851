import numpy as np
import pytest

from raydet.metrics.stack import order_by


@pytest.mark.parametrize("levels", [5, 300, 10**6])
@pytest.mark.parametrize("count", [0, 1, 500, 20_000])
def test_the_order_is_lexsorts_with_its_ties(count, levels):
    groups, first, second = np.random.default_rng(0).integers([[5], [levels], [5]], size=(3, count))
    assert order_by(groups, -first / 3, second / 7).tolist() == np.lexsort((second, -first, groups)).tolist()

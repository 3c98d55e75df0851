import numpy as np
import pytest

from raydet.metrics.stack import order_by


@pytest.mark.parametrize("count", [0, 1, 500])
def test_the_order_is_lexsorts_with_its_ties(count):
    groups, first, second = np.random.default_rng(0).integers(5, size=(3, count))
    assert order_by(groups, -first / 3, second / 7).tolist() == np.lexsort((second, -first, groups)).tolist()

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from raydet.errors import UserError
from raydet.nn.carafe import Carafe
from raydet.nn.dysample import DySample


@pytest.mark.parametrize("style", ["lp", "pl"])
def test_dysample_without_offsets_is_bilinear(style):
    layer, features = DySample(16, 2, style), torch.randn(2, 16, 3, 5)
    layer.offset.weight.data.zero_()
    assert_close(layer(features), F.interpolate(features, scale_factor=2, mode="bilinear"))


@pytest.mark.parametrize("style", ["lp", "pl"])
def test_dysample_matches_sampling_point_by_point(style):
    layer, features = DySample(8, 2, style).requires_grad_(False), torch.randn(1, 8, 3, 4)
    layer.offset.weight.normal_(std=2)
    if style == "lp":
        offsets = F.pixel_shuffle(layer.offset(features), 2)[0]
    else:
        offsets = layer.offset(F.pixel_shuffle(features, 2))[0]
    expected = torch.zeros(8, 6, 8)
    for channel, row, column in itertools.product(range(8), range(6), range(8)):
        dx, dy = offsets[channel // 4 * 2 :][:2, row, column].tolist()
        x = min(max(column // 2 + (-0.25, 0.25)[column % 2] + dx / 4, 0), 3)
        y = min(max(row // 2 + (-0.25, 0.25)[row % 2] + dy / 4, 0), 2)
        for i, j in itertools.product({math.floor(y), math.ceil(y)}, {math.floor(x), math.ceil(x)}):
            expected[channel, row, column] += (1 - abs(y - i)) * (1 - abs(x - j)) * features[0, channel, i, j]
    assert_close(layer(features)[0], expected)


@pytest.mark.parametrize(("groups", "style"), [(3, "lp"), (8, "pl")])
def test_dysample_refuses_groups_that_do_not_divide(groups, style):
    with pytest.raises(UserError, match=f"{groups} groups"):
        DySample(16, groups, style)


def test_carafe_with_even_weights_is_a_box_blur():
    layer, features = Carafe(3), torch.randn(2, 3, 6, 7)
    layer.content_encoder.weight.data.zero_()
    assert_close(layer(features), F.interpolate(F.avg_pool2d(features, 5, 1, 2), scale_factor=2))


@pytest.mark.parametrize(
    "make", [lambda: DySample(8, 2), lambda: DySample(8, 2, "pl"), lambda: Carafe(8, compressed=3)]
)
def test_gradients(make, gradcheck):
    assert gradcheck(make(), 2, 8, 3, 4)

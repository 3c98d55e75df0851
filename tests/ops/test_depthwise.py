from copy import deepcopy

import pytest
import torch
from torch import nn

from raydet.ops.depthwise import speed_up_depthwise


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("size", [(3, 3), (6, 9), (48, 40), (7, 130)])
@pytest.mark.parametrize(("kernel", "bias"), [(7, True), (5, False)])
def test_its_gradients_are_pytorchs(size, kernel, bias, half):
    torch.manual_seed(0)
    stock = nn.Conv2d(40, 40, kernel, padding=kernel // 2, groups=40, bias=bias)
    speed_up_depthwise(ours := deepcopy(stock))
    features = torch.randn(3, *size, 40).permute(0, 3, 1, 2).requires_grad_()
    slope = torch.randn_like(features)
    with torch.autocast("cpu", enabled=half):
        output = ours(features)
    assert "Depthwise" in output.grad_fn.name()
    found = torch.autograd.grad(output.float(), [features, *ours.parameters()], slope)
    expected = torch.autograd.grad(stock(features), [features, *stock.parameters()], slope)
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < (0.02 if half else 1e-5) * other.norm()

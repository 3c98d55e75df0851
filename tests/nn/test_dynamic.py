import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from raydet.nn.dynamic_conv import DynamicConv
from raydet.nn.dynamic_ghost import DynamicGhost


@pytest.mark.parametrize(("kernel", "groups"), [(1, 1), (3, 6)])
def test_each_image_gets_its_own_mix_of_the_experts(kernel, groups):
    layer, images = DynamicConv(6, 6, kernel, groups), torch.randn(3, 6, 4, 5) + torch.randn(3, 6, 1, 1)
    experts = layer.experts.weight.view(4, 6, 6 // groups, kernel, kernel)
    for image, result in zip(images, layer(images.to(memory_format=torch.channels_last)), strict=True):
        shares = torch.sigmoid(layer.router.weight @ image.mean(dim=(1, 2)) + layer.router.bias)
        each = [F.conv2d(image, expert, padding="same", groups=groups) for expert in experts]
        assert_close(result, sum(share * output for share, output in zip(shares, each, strict=True)))


def test_the_ghost_half_is_made_from_the_primary_half_with_no_residual():
    layer, images = DynamicGhost(8).eval(), torch.randn(2, 8, 4, 4)
    norm = (1 + 1e-5) ** -0.5  # of a new batch norm
    primary = F.silu(layer.primary[0](images) * norm)
    assert_close(layer(images), torch.cat([primary, F.silu(layer.cheap[0](primary) * norm)], dim=1))


@pytest.mark.parametrize("make", [lambda: DynamicConv(4, 6, 3), lambda: DynamicGhost(4)])
def test_gradients(make, gradcheck):
    assert gradcheck(make(), 2, 4, 3, 3)

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from raydet.nn.large_selective_kernel import LargeSelectiveKernel
from raydet.nn.lsknet import VARIANTS, Block, LSKNet


@pytest.mark.parametrize(("name", "count"), [("lsknet_t", 3_990_190), ("lsknet_s", 13_840_892)])
def test_size_and_shapes(name, count):
    widths, depths = VARIANTS[name]
    network = LSKNet(widths, depths)
    assert sum(map(torch.numel, network.parameters())) == count
    shapes = [tuple(level.shape[1:]) for level in network(torch.randn(1, 3, 64, 96))]
    assert shapes == [(width, 16 >> stage, 24 >> stage) for stage, width in enumerate(widths)]


def test_the_selection_worked_by_hand():
    layer, features = LargeSelectiveKernel(2).requires_grad_(False), torch.randn(1, 2, 3, 3)
    for parameter in layer.parameters():
        parameter.zero_()
    layer.conv1.bias += 2  # the near view
    layer.conv2.bias += 6  # the far view: so the mean is 4, and the maximum 6
    layer.conv_squeeze.weight[:, :, 3, 3] = torch.tensor([[0.25, 0], [0, -0.5]])
    layer.conv.weight += 1
    gate = 2 * torch.sigmoid(torch.tensor(1.0)) + 6 * torch.sigmoid(torch.tensor(-3.0))
    assert_close(layer(features), features * gate)


def test_the_far_view_spans_23_pixels():
    layer, features = LargeSelectiveKernel(2), torch.randn(1, 2, 1, 41, requires_grad=True)
    layer.conv_squeeze.weight.data.zero_()
    (gradient,) = torch.autograd.grad(layer(features)[..., 20].sum(), features)
    assert gradient[0, 0, 0].nonzero().flatten().tolist() == list(range(9, 32))


def test_half_precision_keeps_the_gradients():
    layer = LargeSelectiveKernel(32).to(memory_format=torch.channels_last)
    features = torch.randn(2, 32, 24, 32).to(memory_format=torch.channels_last)
    gradients = []
    for half in (False, True):
        with torch.autocast("cpu", enabled=half):
            gradients += torch.autograd.grad(layer(features).square().sum(), layer.conv_spatial.weight)
    assert (gradients[0] - gradients[1]).norm() < 0.05 * gradients[0].norm()


def test_a_block_with_silent_branches_keeps_only_its_shortcuts():
    block, features = Block(4, 2), torch.randn(2, 4, 5, 5)
    for parameter in [*block.attn.proj_2.parameters(), *block.mlp.fc2.parameters()]:
        parameter.data.zero_()
    assert_close(block(features), features + 0.01 * F.batch_norm(features, None, None, training=True))


@pytest.mark.parametrize("make", [lambda: LargeSelectiveKernel(4), lambda: Block(4, 2)])
def test_gradients(make, gradcheck):
    assert gradcheck(make(), 2, 4, 5, 5)

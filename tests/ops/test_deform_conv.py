import math

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.testing import assert_close

from raydet.ops.deform_conv import _by_torchvision, deform_conv2d

SAME = (1, 1), (1, 1), (1, 1)

both_paths = pytest.mark.parametrize("convolve", [deform_conv2d, _by_torchvision])


def leaves(device, *shapes):
    return [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 1), (1, 2), (2, 4), (4, 2)])
@pytest.mark.parametrize(
    ("kernel", "geometry"),
    [((3, 3), SAME), ((2, 3), ((2, 1), (0, 2), (1, 2))), ((1, 1), ((1, 3), (0, 0), (1, 1)))],
)
def test_matches_torchvision(device, kernel, geometry, groups, offset_groups, assert_same_with_gradients):
    features, weight = leaves(device, (2, 8, 6, 7), (4, 8 // groups, *kernel))
    plain = F.conv2d(features, weight, None, *geometry, groups)
    (offsets,) = leaves(device, (2, offset_groups * 2 * math.prod(kernel), *plain.shape[2:]))
    assert_close(deform_conv2d(features, 0 * offsets, weight, *geometry), plain)
    actual = deform_conv2d(features, 3 * offsets, weight, *geometry)
    expected = torchvision.ops.deform_conv2d(features, 3 * offsets, weight, None, *geometry)
    assert_same_with_gradients(actual, expected, [features, offsets, weight])


def test_gradients_match_finite_differences():
    inputs = leaves("cpu", (1, 2, 3, 2), (1, 18, 3, 2), (2, 2, 3, 3))
    assert torch.autograd.gradcheck(lambda *tensors: deform_conv2d(*tensors, *SAME), inputs)


@pytest.mark.parametrize("offset", [1e30, -math.inf, math.nan])
def test_wild_offsets_read_zero(offset):
    inputs = features, offsets, weight = leaves("cpu", (1, 2, 4, 4), (1, 18, 4, 4), (2, 2, 3, 3))
    output = deform_conv2d(features, offsets + offset, weight, *SAME)
    assert not any(each.any() for each in [output, *torch.autograd.grad(output.sum(), inputs)])


def test_offsets_of_the_wrong_size_are_refused():
    with pytest.raises(ValueError, match=r"\(4, 3\).*\(4, 4\)"):
        deform_conv2d(*leaves("cpu", (1, 2, 4, 4), (1, 18, 4, 3), (2, 2, 3, 3)), *SAME)


@both_paths
def test_autocast_rounds_values_but_not_positions(convolve, device, half):
    features = torch.randn(1, 4, 3, 400).to(device, half, memory_format=torch.channels_last).requires_grad_()
    offsets = torch.randn(1, 18, 3, 400, device=device, requires_grad=True)
    weight = (torch.randn(4, 4, 3, 3, device=device) / 6).requires_grad_()
    with torch.autocast(device, half):
        actual = convolve(features, offsets, weight, *SAME)
    expected = torchvision.ops.deform_conv2d(features.float(), offsets, weight, None, *SAME)
    assert actual.dtype == half
    assert_close(actual.float(), expected, atol=0.03, rtol=0)
    gradients = (torch.autograd.grad(each.sum(), [features, offsets, weight]) for each in (actual, expected))
    for ours, theirs in zip(*gradients, strict=True):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()

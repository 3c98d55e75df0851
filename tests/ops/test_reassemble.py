import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from raydet.ops.reassemble import reassemble


@pytest.mark.parametrize(("kernel", "groups", "scale"), [(5, 1, 2), (3, 2, 3)])
def test_it_matches_unfolding(kernel, groups, scale, device, assert_same_with_gradients):
    features = torch.randn(2, 6, 4, 5, device=device, requires_grad=True)
    weights = torch.randn(2, groups * kernel**2, 4 * scale, 5 * scale, device=device, requires_grad=True)
    taps = F.interpolate(
        F.unfold(features, kernel, padding=kernel // 2).view(2, -1, 4, 5), scale_factor=scale
    )
    products = taps.unflatten(1, (groups, -1, kernel**2)) * weights.unflatten(1, (groups, 1, -1))
    expected = products.sum(dim=3).flatten(1, 2)
    assert_same_with_gradients(reassemble(features, weights, kernel), expected, [features, weights])


def test_no_tensor_is_larger_than_the_result():
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.extend(leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
            return result

    features, weights = torch.randn(1, 64, 8, 8), torch.rand(1, 25, 16, 16)
    with Sizes():
        result = reassemble(features.requires_grad_(), weights.requires_grad_(), 5)
        result.sum().backward()
    assert max(sizes) == result.numel()

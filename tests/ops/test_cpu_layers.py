"""The operators that speed up training on a CPU, against PyTorch's own layers."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from raydet.ops import norm_silu as fused
from raydet.ops.onednn import prefer_onednn
from raydet.ops.sparse_grad import skip_zero_gradients


@pytest.fixture(autouse=True)
def _on_any_machine(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(fused, "MOST_THREADS", torch.get_num_threads())


def results(layer, call, features, slopes):
    """The output, the gradients and the buffers, in fp64."""
    features = features.detach().requires_grad_()
    out = call(features)
    found = [
        out,
        *torch.autograd.grad(out, [features, *layer.parameters()], slopes.to(out)),
        *layer.buffers(),
    ]
    return [one.detach().double() for one in found]


def assert_near(ours, exact, share):
    for found, expected in zip(ours, exact, strict=True):
        assert_close(found, expected, rtol=0, atol=share * float(expected.abs().max()))


@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)], ids=str)
@pytest.mark.parametrize("shape", [(2, 16, 40, 32), (1, 5, 3, 7), (3, 1, 4, 4), (4, 8, 1, 1)], ids=str)
def test_a_fused_norm_is_batch_norm_then_silu(dtype, share, shape):
    norm = nn.BatchNorm2d(shape[1], eps=1e-3, momentum=0.3)
    nn.init.normal_(norm.weight, std=3), nn.init.normal_(norm.bias)
    exact = deepcopy(norm).double()
    features, slopes = (torch.randn(shape) + 30).to(dtype), torch.randn(shape).to(dtype)
    assert_near(
        results(norm, lambda x: fused.norm_silu(norm, x), features, slopes),
        results(exact, lambda x: F.silu(exact(x)), features.double(), slopes),
        share,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_fused_norm_saturates_rounds_and_spreads_a_nan_as_torch_does(dtype):
    norm, features = nn.BatchNorm2d(3), torch.randn(2, 3, 16, 16).to(dtype)
    norm.weight.data[1], features[0, 2, 0, 0] = 200, torch.nan
    found, expected = fused.norm_silu(norm, features), F.silu(norm(features.float())).to(dtype)
    assert_close(found, expected, equal_nan=True, atol=1e-4, rtol=torch.finfo(dtype).eps * 2)
    assert dtype == torch.float32 or (found == expected)[:, 0].float().mean() > 0.99


def test_a_fused_norm_with_fixed_statistics_keeps_them():
    norm, features = nn.BatchNorm2d(3).eval(), torch.randn(2, 3, 4, 4)
    assert_close(fused.norm_silu(norm, features), F.silu(features / (1 + norm.eps) ** 0.5))


@pytest.mark.parametrize("density", [0, 0.2, 1])
@pytest.mark.parametrize(("half", "share"), [(False, 1e-5), (True, 2e-2)])
def test_skipping_zero_gradients_changes_none(density, half, share):
    conv, features = nn.Conv2d(4, 6, 3, padding=1), torch.randn(2, 4, 5, 7)
    exact, slopes = deepcopy(conv).double(), torch.randn(2, 6, 5, 7) * (torch.rand(2, 1, 5, 7) < density)
    skip_zero_gradients(conv)
    ours = results(conv, torch.autocast("cpu", enabled=half)(conv.forward), features, slopes)
    assert_near(ours, results(exact, exact, features.double(), slopes), share)


def test_onednn_computes_the_same_layers():
    network = nn.Sequential(
        nn.Conv2d(8, 16, 1, stride=2), nn.Conv2d(16, 4, 1, padding=1), nn.Flatten(), nn.Linear(4 * 34**2, 32)
    )
    exact, features, slopes = deepcopy(network).double(), torch.randn(3, 8, 64, 64), torch.randn(3, 32)
    prefer_onednn(network)
    assert_near(
        results(network, network, features, slopes), results(exact, exact, features.double(), slopes), 1e-5
    )
    assert network(features[:0]).shape == (0, 32)

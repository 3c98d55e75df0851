import pytest
import torch
from torch.func import functional_call


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def gradcheck():
    """Checks a layer's gradients in its input and all its parameters, away from their tiny first values."""

    def check(layer, *shape):
        layer = layer.double()
        names = [name for name, _ in layer.named_parameters()]
        values = [(torch.randn_like(value) / 3).requires_grad_() for value in layer.parameters()]

        def call(features, *values):
            return functional_call(layer, dict(zip(names, values, strict=True)), features)

        features = torch.randn(shape, dtype=torch.float64, requires_grad=True)
        return torch.autograd.gradcheck(call, (features, *values), fast_mode=True)

    return check

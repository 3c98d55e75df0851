import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


@pytest.fixture(params=[torch.bfloat16, torch.float16], ids=str)
def half(request):
    return request.param


@pytest.fixture
def random_boxes():
    def draw(count, low=0.0, high=100.0, longest=50.0):
        start = torch.tensor([low, low, 1, 1, -4])
        return start + torch.rand(count, 5) * (torch.tensor([high, high, longest, longest, 4]) - start)

    return draw


@pytest.fixture
def assert_same_with_gradients():
    def check(actual, expected, inputs, **tolerances):
        torch.testing.assert_close(actual, expected, **tolerances)
        upstream = torch.randn_like(expected)
        gradients = [torch.autograd.grad(each, inputs, upstream) for each in (actual, expected)]
        torch.testing.assert_close(*gradients, **tolerances)

    return check

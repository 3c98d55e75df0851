import torch
from torch.testing import assert_close

from raydet.ops.orientations import align_orientations


def test_values_worked_by_hand(device):
    crops = torch.tensor([1.0, 2, 4, 8, 0, 0, 0, 4], device=device).expand(3, 8)[..., None, None]
    turns = torch.tensor([0, 0.25, -0.1875], device=device)  # 0, 1 and -3/4 of the four steps
    expected = [[1, 2, 4, 8, 0, 0, 0, 4], [8, 1, 2, 4, 4, 0, 0, 0], [2.5, 5, 6.25, 1.25, 0, 1, 3, 0]]
    assert_close(align_orientations(crops, turns * 2 * torch.pi, 4).flatten(1).cpu(), torch.tensor(expected))


def test_gradients():
    crops, angles = torch.randn(3, 8, 2, 2, dtype=torch.float64, requires_grad=True), torch.randn(3)
    assert torch.autograd.gradcheck(lambda x: align_orientations(x, angles, 4), crops)

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from raydet.nn.shape_iou import shape_iou_loss


def pairs(count):
    targets = torch.rand(count, 5, dtype=torch.float64) * 3 + torch.tensor([0, 0, 2, 2, 0])
    return targets + torch.randn_like(targets) / 3, targets


@pytest.mark.parametrize(("power", "ww", "hh"), [(0, 1, 1), (1, 1.5, 0.5), (2, 1.8, 0.2)])
def test_a_value_worked_by_hand(power, ww, hh):
    # The target spans (-3, -1) to (3, 1), and the box (0, -1) to (4, 3): they share 6 of 22, within 7 x 4.
    box, target = torch.tensor([[2.0, 1, 4, 4]]), torch.tensor([[0.0, 0, 6, 2]])
    distance = (hh * 2**2 + ww * 1**2) / (7**2 + 4**2)
    shape = (1 - math.exp(-hh * 2 / 6)) ** 4 + (1 - math.exp(-ww * 2 / 4)) ** 4
    assert shape_iou_loss(box, target, power).item() == pytest.approx(1 - 6 / 22 + distance + shape / 2)


def test_turning_both_boxes_together_gives_the_upright_loss():
    boxes, targets = pairs(50)
    angle = targets[:, 4]

    def turned(box):
        centre = torch.view_as_real(torch.complex(box[:, 0], box[:, 1]) * torch.exp(1j * angle))
        return torch.cat([centre, box[:, 2:4], angle[:, None]], dim=1)

    expected = shape_iou_loss(boxes[:, :4], targets[:, :4], 1)
    assert_close(shape_iou_loss(turned(boxes), turned(targets), 1), expected)


def test_side_order_does_not_matter():
    boxes, targets = pairs(50)
    quarter = torch.tensor([0, 0, 0, 0, math.pi / 2], dtype=torch.float64)
    expected = shape_iou_loss(boxes, targets, 1)
    assert_close(shape_iou_loss(boxes[:, [0, 1, 3, 2, 4]] + quarter, targets, 1), expected)
    assert_close(shape_iou_loss(boxes, targets[:, [0, 1, 3, 2, 4]] + quarter, 1), expected)


@pytest.mark.parametrize("columns", [4, 5])
def test_gradients(columns):
    boxes, targets = (each[:, :columns] for each in pairs(12))
    assert torch.autograd.gradcheck(lambda x: shape_iou_loss(x, targets, 1), boxes.requires_grad_())


@pytest.mark.parametrize("extra", [0, 1])
def test_perfect_empty_and_distant_boxes_have_finite_gradients(extra):
    boxes = F.pad(torch.tensor([[0.0, 0, 6, 2], [0, 0, 0, 0], [90, 0, 1, 1]]), (0, extra)).requires_grad_()
    losses = shape_iou_loss(boxes, boxes.detach()[[0, 0, 0]], 1)
    assert losses[0].item() == pytest.approx(0, abs=1e-6)
    assert (losses[1:] > 1).all()
    assert torch.autograd.grad(losses.sum(), boxes)[0].isfinite().all()

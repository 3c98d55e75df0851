import torch
from torch.testing import assert_close

from raydet.ops.iou import box_iou_rotated, differentiable_iou


def test_values_and_gradients(random_boxes):
    first, second = (random_boxes(40, high=30).double() for _ in range(2))
    level = torch.tensor([1, 1, 1, 1, 0])
    assert_close(differentiable_iou(first, second), box_iou_rotated(first, second).diagonal())
    assert_close(
        differentiable_iou(first[:, :4], second[:, :4]),
        box_iou_rotated(first * level, second * level).diagonal(),
    )
    assert torch.autograd.gradcheck(differentiable_iou, (first.requires_grad_(), second.requires_grad_()))

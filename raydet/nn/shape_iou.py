"""The Shape-IoU loss (Zhang and Zhang, 2023), as LDENet uses it, extended to oriented boxes."""

import torch
from torch import Tensor

from raydet.ops.iou import differentiable_iou
from raydet.ops.upload import upload

EPSILON = 1e-9


def shape_iou_loss(boxes: Tensor, targets: Tensor, power: float = 0) -> Tensor:
    """(N,) losses of (N, 4) cx, cy, w, h boxes, or (N, 5) with an angle, against their targets.

    The target's sides to the `power` weigh the errors along them; 0 weighs both alike. An oriented box is
    measured in its target's frame, so its side order does not matter.
    """
    shift, sides, wanted = boxes[:, :2] - targets[:, :2], boxes[:, 2:4], targets[:, 2:4]
    if boxes.shape[1] == 5:
        angle, turn = targets[:, 4:], boxes[:, 4:] - targets[:, 4:]
        shift = shift * angle.cos() + shift.flip(1) * angle.sin() * upload([1, -1], shift)
        sides = sides * turn.cos().abs() + sides.flip(1) * turn.sin().abs()
    # An error along the width takes the height's weight, and the reverse.
    weights = 2 * (power * (wanted + EPSILON).log()).softmax(dim=1).flip(1)
    larger = sides.maximum(wanted)
    enclosing = larger.maximum(shift.abs() + (sides + wanted) / 2)
    distance = (weights * shift**2).sum(dim=1) / ((enclosing**2).sum(dim=1) + EPSILON)
    shape = (1 - torch.exp(-weights * (sides - wanted).abs() / (larger + EPSILON))) ** 4
    return 1 - differentiable_iou(boxes, targets) + distance + shape.sum(dim=1) / 2

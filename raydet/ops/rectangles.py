"""Rotated boxes from their corners."""

import torch
from torch import Tensor

from raydet.ops.precision import widen


def rectangles_to_boxes(corners: Tensor) -> Tensor:
    """(..., 5) boxes, `w` the long side, from (..., 8) corners that go round a rectangle either way."""
    p, q, r, s = widen(corners.detach()).unflatten(-1, (4, 2)).unbind(-2)
    one, other = ((q - p) + (r - s)) / 2, ((r - q) + (s - p)) / 2
    lengths = torch.stack([one.norm(dim=-1), other.norm(dim=-1)], dim=-1)
    along = torch.where(
        lengths[..., :1] >= lengths[..., 1:], one, other
    )  # a short side has no sure direction
    short, long = lengths.aminmax(dim=-1, keepdim=True)
    return torch.cat([(p + r) / 2, long, short, torch.atan2(along[..., 1:], along[..., :1])], dim=-1)

"""Overlap of rotated boxes. `raydet.boxes.overlap` derives the formula, and runs it for CPU tensors."""

import torch
from torch import Tensor

from raydet.boxes import intersection, iou
from raydet.ops.precision import widen

# Bounds the temporaries of one pass to about 300 MB.
PAIRS_AT_ONCE = 1 << 20


def box_iou_rotated(
    first: Tensor, second: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    """(N, M) overlaps of (N, 5) and (M, 5) boxes, or if `aligned`, the (N,) overlaps of matching rows.

    The shared area is divided by the union for "iou", and by the first box's area for "iof". A box without
    area overlaps nothing. The result is float32 or wider, and has no gradient.
    """
    if mode not in ("iou", "iof"):
        raise ValueError(f"mode must be 'iou' or 'iof', not {mode!r}")
    first, second = as_clockwise(first, clockwise), as_clockwise(second, clockwise)
    if aligned:
        return _overlap(first, second, mode)
    if not first.is_cpu:
        return overlaps_on_device(first, second, mode)
    if mode == "iou":
        return torch.from_numpy(iou(first.numpy(), second.numpy())).to(first.dtype)
    shared = torch.from_numpy(intersection(first.numpy(), second.numpy())).to(first.dtype)
    return torch.where(shared > 0, shared / (first[:, 2:3] * first[:, 3:4]), 0)


def differentiable_iou(first: Tensor, second: Tensor) -> Tensor:
    """(N,) IoUs, with gradients, of matching (N, 4) cx, cy, w, h boxes, or (N, 5) with an angle."""
    if first.shape[1] == 5:
        # Nearly parallel edges make terms of the gradient cancel, which float32 cannot resolve.
        return _overlap(first.double(), second.double(), "iou").to(first.dtype)
    sides, others = first[:, 2:], second[:, 2:]
    reach = (sides + others) / 2 - (first[:, :2] - second[:, :2]).abs()
    shared = reach.minimum(sides.minimum(others)).clamp(min=0).prod(dim=1)
    return _divide(shared, sides.prod(dim=1) + others.prod(dim=1) - shared)


def as_clockwise(boxes: Tensor, clockwise: bool) -> Tensor:
    """(N, 5) boxes in raydet's angle direction, detached and widened."""
    boxes = widen(boxes.detach())
    return boxes if clockwise else torch.cat([boxes[:, :4], -boxes[:, 4:]], dim=1)


def overlaps_on_device(first: Tensor, second: Tensor, mode: str = "iou") -> Tensor:
    """(N, M) overlaps by tensor arithmetic alone, on any device, with no trip to the host."""
    rows = max(1, PAIRS_AT_ONCE // max(1, len(second)))
    return torch.cat([_overlap(part[:, None], second, mode) for part in first.split(rows)])


def _overlap(first: Tensor, second: Tensor, mode: str) -> Tensor:
    """The overlaps of (..., 5) boxes that broadcast together."""
    own, other = first[..., 2] * first[..., 3], second[..., 2] * second[..., 3]
    shared = _intersection(first, second).minimum(own).minimum(other)
    return torch.where(shared > 0, _divide(shared, own + other - shared if mode == "iou" else own), 0)


def _intersection(first: Tensor, second: Tensor) -> Tensor:
    # The second box in the frame of the first: its centre (x, y), and its half sides as vectors u and v.
    a, b, c, d = first[..., 2] / 2, first[..., 3] / 2, second[..., 2] / 2, second[..., 3] / 2
    dx, dy, turn = (
        second[..., 0] - first[..., 0],
        second[..., 1] - first[..., 1],
        second[..., 4] - first[..., 4],
    )
    cos, sin = first[..., 4].cos(), first[..., 4].sin()
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    cos, sin = turn.cos(), turn.sin()
    ux, uy, vx, vy = c * cos, c * sin, -d * sin, d * cos
    xs = torch.stack([x - ux - vx, x + ux - vx, x + ux + vx, x - ux + vx])
    ys = torch.stack([y - uy - vy, y + uy - vy, y + uy + vy, y - uy + vy])
    area = _edge_integrals(xs, ys, xs.roll(-1, 0), ys.roll(-1, 0), a, b).sum(dim=0).abs()

    # The integrals of a box that lies outside cancel only up to rounding, so look for a separating axis.
    meet = (x.abs() < a + ux.abs() + vx.abs()) & (y.abs() < b + uy.abs() + vy.abs())
    meet &= (x * cos + y * sin).abs() < c + a * cos.abs() + b * sin.abs()
    meet &= (y * cos - x * sin).abs() < d + a * sin.abs() + b * cos.abs()
    return torch.where(meet, area, 0)


def _edge_integrals(x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The integral of clamp(y, -b, b) dx along the part of each edge that has |x| <= a."""
    start, end = x0.clamp(-a, a), x1.clamp(-a, a)
    slope = _divide(y1 - y0, x1 - x0)
    y_start, y_end = y0 + slope * (start - x0), y0 + slope * (end - x0)
    first, last = y_start.clamp(-b, b), y_end.clamp(-b, b)
    inside = (last - first) * (last + first) / 2
    outside = last * (y_end - last) + first * (first - y_start)
    mean = torch.where(first == last, first, _divide(inside + outside, y_end - y_start))
    return torch.where(start == end, 0, mean * (end - start))


def _divide(top: Tensor, bottom: Tensor) -> Tensor:
    """A division by zero would poison the gradient even where its result is not used."""
    return top / torch.where(bottom == 0, 1, bottom)

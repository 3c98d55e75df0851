"""Bilinear sampling as a table look-up.

With one row per pixel, a sample is a weighted sum of four rows. A border of zeros around each map
spares every sample its bounds checks.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from raydet.ops.precision import widen
from raydet.ops.weighted_rows import weighted_rows


def pixel_table(maps: Sequence[Tensor]) -> Tensor:
    """(rows, C): each image of each (B, C, H, W) map in turn, as (H + 2) * (W + 2) rows with its border."""
    return _Table.apply(*maps)


class _Table(torch.autograd.Function):
    """Copies each map once, and its gradient not at all. Padding and then joining would copy twice."""

    @staticmethod
    def forward(ctx: Any, *maps: Tensor) -> Tensor:
        ctx.shapes = [(len(each), each.shape[2] + 2, each.shape[3] + 2) for each in maps]
        rows = sum(map(math.prod, ctx.shapes))
        table = widen(maps[0].new_empty(0)).new_zeros(rows, maps[0].shape[1])
        for inside, each in zip(_insides(table, ctx.shapes), maps, strict=True):
            inside.copy_(each)
        return table

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return _insides(grad, ctx.shapes)


def _insides(table: Tensor, shapes: Sequence[tuple[int, int, int]]) -> tuple[Tensor, ...]:
    """Each map as a (B, C, H, W) view of the table. `shapes` count the borders."""
    parts = zip(table.split([math.prod(shape) for shape in shapes]), shapes, strict=True)
    return tuple(part.unflatten(0, shape)[:, 1:-1, 1:-1].permute(0, 3, 1, 2) for part, shape in parts)


def sample_means(table: Tensor, first_row: Tensor, width: Tensor | int, x: Tensor, y: Tensor) -> Tensor:
    """(..., C) means of the samples at (..., S) positions, differentiable in `table`, `x` and `y`.

    Pixel centres are at whole numbers, and positions must lie in [-1, W) and [-1, H): -1 reads zero.
    `first_row` and `width`, which broadcast to the positions, give each one's image and its W.
    """
    left, top = x.detach().floor(), y.detach().floor()
    right_share, lower_share = (x - left).to(table.dtype), (y - top).to(table.dtype)
    pitch = width + 2
    upper = top.int() * pitch + left.int() + (first_row + pitch + 1)
    lower = upper + pitch
    rows = torch.stack([upper, upper + 1, lower, lower + 1], dim=-1)
    count = x.shape[-1]
    below = lower_share / count
    above = 1 / count - below
    upper_right, lower_right = above * right_share, below * right_share
    weights = torch.stack([above - upper_right, upper_right, below - lower_right, lower_right], dim=-1)
    means = weighted_rows(table, rows.view(-1, 4 * count), weights.view(-1, 4 * count))
    return means.view(*x.shape[:-1], table.shape[1])

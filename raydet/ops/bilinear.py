"""Bilinear sampling as a table look-up.

With one row per pixel, a sample is a weighted sum of four rows. A border of zeros around each map
spares every sample its bounds checks.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from raydet.ops.precision import widen
from raydet.ops.weighted_rows import weighted_rows


def pixel_table(maps: Sequence[Tensor]) -> Tensor:
    """(rows, C): each image of each (B, C, H, W) map in turn, as (H + 2) * (W + 2) rows with its border."""
    bordered = [F.pad(each.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).flatten(0, 2) for each in maps]
    return widen(torch.cat(bordered))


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

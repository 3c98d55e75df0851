"""RoIAlign (He et al., Mask R-CNN, 2017) for rotated boxes."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from raydet.ops.bilinear import pixel_table, sample_means
from raydet.ops.precision import widen
from raydet.ops.upload import upload

# Where sampling follows a RoI's size, one diverged box must not exhaust the memory.
MOST_SAMPLES_ACROSS = 512


def roi_align_rotated(
    features: Tensor,
    rois: Tensor,
    output_size: int | tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """(R, C, *output_size) crops of (B, C, H, W) features, in their dtype. The arguments are mmcv's.

    `rois` are (R, 6) rows of image index, cx, cy, w, h and radians, and get no gradient. A bin is the mean
    of `sampling_ratio` squared samples, or with 0, of one per feature pixel, rounded up. A sample up to one
    pixel beyond the outermost pixel centres reads the edge, and any further one reads zero. `aligned` puts
    pixel centres at halves, as raydet does; without it they are at whole numbers and sides are at least 1.
    """
    levels = rois.new_zeros(len(rois), dtype=torch.long)
    return pyramid_roi_align_rotated(
        [features], rois, levels, output_size, [spatial_scale], sampling_ratio, aligned, clockwise
    )


def pyramid_roi_align_rotated(
    pyramid: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor,
    output_size: int | tuple[int, int],
    spatial_scales: Sequence[float],
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """`roi_align_rotated` of each RoI from the map that its entry in (R,) `levels` picks, in one pass.

    Every map gets a gradient, zero if unused, as DDP requires.
    """
    bins = (output_size, output_size) if isinstance(output_size, int) else tuple(output_size)
    table, rois = pixel_table(pyramid), widen(rois.detach())
    starts = accumulate((len(m) * (m.shape[2] + 2) * (m.shape[3] + 2) for m in pyramid[:-1]), initial=0)
    layout = [(start, *m.shape[2:]) for start, m in zip(starts, pyramid, strict=True)]
    start, height, width = upload(layout, rois, torch.int32)[levels].T
    first_row = start + rois[:, 0].int() * (height + 2) * (width + 2)
    images = torch.stack([first_row, height, width], dim=1)

    scale = upload(spatial_scales, rois)[levels, None]
    centres, sides, angles = rois[:, 1:3] * scale, rois[:, 3:5] * scale, rois[:, 5:]
    centres, sides = (centres - 0.5, sides) if aligned else (centres, sides.clamp(min=1))
    boxes = torch.cat([centres, sides, angles if clockwise else -angles], dim=1)

    if sampling_ratio > 0 or len(rois) == 0:
        crops = _pool(table, images, boxes, bins, [max(sampling_ratio, 1)] * 2)
    else:
        spans = sides.flip(1).nan_to_num(0).clamp(0, MOST_SAMPLES_ACROSS)
        grids = (spans / upload(bins, spans)).ceil().long()
        crops = table[:1].expand(len(rois), *bins, -1) * 0  # a RoI without area has no samples
        for grid in grids[grids.all(dim=1)].unique(dim=0):
            alike = (grids == grid).all(dim=1)
            crops[alike] = _pool(table, images[alike], boxes[alike], bins, grid.tolist())
    return crops.to(pyramid[0].dtype).permute(0, 3, 1, 2)


def _pool(table: Tensor, images: Tensor, boxes: Tensor, bins: Sequence[int], grid: Sequence[int]) -> Tensor:
    """(R, *bins, C) means of `grid` samples per bin. `images` hold first table row, height and width."""
    first_row, height, width = images.T[..., None, None]
    cx, cy, w, h, angle = boxes.T[..., None, None]
    down, across = (
        (torch.arange(n * k, dtype=boxes.dtype, device=boxes.device).view(n, k) + 0.5) / (n * k) - 0.5
        for n, k in zip(bins, grid, strict=True)
    )
    v, u = (
        t.reshape(-1, grid[0] * grid[1])
        for t in torch.broadcast_tensors(down[:, None, :, None], across[:, None])
    )
    cos, sin = angle.cos(), angle.sin()
    x = _onto_map(cx + w * cos * u - h * sin * v, width)
    y = _onto_map(cy + w * sin * u + h * cos * v, height)
    return sample_means(table, first_row, width, x, y).unflatten(1, bins)


def _onto_map(position: Tensor, size: Tensor) -> Tensor:
    near = (position >= -1) & (position <= size)  # false for NaN too
    return torch.where(near, torch.minimum(position.clamp(min=0), size - 1), -1)

"""The operators again, for one image and in operations that ONNX has. Export traces these.

A size read from a tensor is itself a tensor while tracing, so nothing here branches on one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

Size = Sequence[Any]  # height and width


def best(scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The highest of (N,) scores and their indices, however few there are."""
    count: Any = torch.as_tensor(scores.size(0)).clamp(max=most)
    return scores.topk(count)


def best_pairs(scores: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, the columns and the values of the highest of (N, classes) scores."""
    values, index = best(scores.flatten(), most)
    rows = torch.div(index, scores.size(1), rounding_mode="trunc")
    return rows, index - rows * scores.size(1), values


def nms(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    """`ops.nms.nms` without labels. A box with a negative score is dropped."""
    return _Nms.apply(boxes[None], scores[None, None], threshold, limit)[:, 2]


class _Nms(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
        kept = torchvision.ops.nms(boxes[0], scores[0, 0], threshold)[:limit]
        return F.pad(kept[scores[0, 0, kept] >= 0, None], (2, 0))

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, threshold: float, limit: int) -> Any:
        settings = [graph.op("Constant", value_t=torch.tensor([one])) for one in (limit, threshold, -0.5)]
        return graph.op("NonMaxSuppression", boxes, scores, *settings)


def map_size(image: Size, stride: int) -> Size:
    """Of the feature map at `stride`. Reading it from the map would keep OpenVINO from fusing its layers."""
    return [torch.div(side + (stride - 1), stride, rounding_mode="trunc") for side in image]


def _grid(x: Tensor, y: Tensor, height: Any, width: Any) -> Tensor:
    """`F.grid_sample`'s (..., 2) form of positions on a map whose pixel centres are at whole numbers."""
    return torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)


def roi_align_rotated(
    pyramid: Sequence[Tensor],
    image: Size,
    boxes: Tensor,
    levels: Tensor,
    strides: Sequence[int],
    bins: int,
    samples: int,
    aligned: bool,
) -> Tensor:
    """`pyramid_roi_align_rotated` of (R, 5) clockwise boxes, with `samples` squared in each bin."""
    sizes = torch.stack([side for stride in strides for side in map_size(image, stride)]).view(-1, 2).float()
    height, width = sizes[levels, :, None].unbind(1)
    scale = (1 / torch.tensor(strides))[levels, None]
    cx, cy, w, h, angle = boxes[:, :, None].unbind(1)
    cx, cy, w, h = cx * scale, cy * scale, w * scale, h * scale
    cx, cy, w, h = (cx - 0.5, cy - 0.5, w, h) if aligned else (cx, cy, w.clamp(min=1), h.clamp(min=1))

    steps = ((torch.arange(bins * samples) + 0.5) / (bins * samples) - 0.5).view(bins, samples).T
    v, u = (one.flatten() for one in torch.broadcast_tensors(steps[:, None, :, None], steps[:, None]))
    cos, sin = angle.cos(), angle.sin()
    x, y = cx + w * cos * u - h * sin * v, cy + w * sin * u + h * cos * v
    near = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    x = torch.where(near, torch.minimum(x.clamp(min=0), width - 1), -2.0)
    grid = _grid(x, torch.minimum(y.clamp(min=0), height - 1), height, width)

    def crop(level: int, rows: Tensor) -> Tensor:
        values = F.grid_sample(pyramid[level], grid[rows][None], align_corners=False)
        return values.view(channels, -1, samples**2, bins**2).mean(dim=2).transpose(0, 1)

    channels = int(pyramid[0].size(1))
    return _by_level(crop, levels, len(strides)).view(-1, channels, bins, bins)


def roi_align(
    pyramid: Sequence[Tensor], boxes: Tensor, levels: Tensor, strides: Sequence[int], bins: int, samples: int
) -> Tensor:
    """(R, C, bins, bins) crops of (R, 4) upright boxes, each from the map that `levels` picks."""

    def crop(level: int, rows: Tensor) -> Tensor:
        return _RoiAlign.apply(pyramid[level], boxes[rows], rows * 0, 1 / strides[level], bins, samples)

    return _by_level(crop, levels, len(strides))


def _by_level(crop: Callable[[int, Tensor], Tensor], levels: Tensor, count: int) -> Tensor:
    """The crops of all RoIs in their order, from `crop` of each level and the rows of its RoIs."""
    rows = [(levels == level).nonzero()[:, 0] for level in range(count)]
    # Runtimes fail on no RoI, so each level also crops the first, and that sorts last.
    crops = torch.cat([crop(level, F.pad(own, (0, 1))) for level, own in enumerate(rows)])
    order = torch.cat([F.pad(own, (0, 1), value=2**24) for own in rows]).argsort()
    return crops[order[: levels.size(0)]]


class _RoiAlign(torch.autograd.Function):
    @staticmethod
    def forward(
        _: Any, features: Tensor, boxes: Tensor, images: Tensor, scale: float, bins: int, samples: int
    ) -> Tensor:
        return torchvision.ops.roi_align(features, F.pad(boxes, (1, 0)), bins, scale, samples, aligned=True)

    @staticmethod
    def symbolic(
        graph: Any, features: Any, boxes: Any, images: Any, scale: float, bins: int, samples: int
    ) -> Any:
        sizes = {"output_height_i": bins, "output_width_i": bins, "sampling_ratio_i": samples}
        return graph.op("RoiAlign", features, boxes, images, spatial_scale_f=scale, **sizes)


def deform_conv2d(features: Tensor, offsets: Tensor, weight: Tensor, padding: Sequence[int]) -> Tensor:
    """`ops.deform_conv.deform_conv2d` with stride 1, no dilation and one group."""
    outputs, channels, rows, columns = map(int, weight.shape)
    height, width = offsets.shape[2:]
    dy, dx = offsets.view(rows * columns, 2, height, width).unbind(1)
    taps = torch.arange(rows * columns)[:, None, None]
    y = dy + (torch.arange(height)[:, None] + (taps // columns - padding[0])).float()
    x = dx + (torch.arange(width) + (taps % columns - padding[1])).float()
    samples = F.grid_sample(
        features, _grid(x.flatten(1), y.flatten(1), height, width)[None], align_corners=False
    )
    return F.conv2d(
        samples.view(1, channels * rows * columns, height, width), weight.reshape(outputs, -1, 1, 1)
    )


def reassemble(features: Tensor, weights: Tensor, kernel: int) -> Tensor:
    """`ops.reassemble.reassemble` to twice the size, with one group."""
    padded = F.interpolate(F.pad(features, [kernel // 2] * 4), scale_factor=2)
    spans = [slice(2 * tap, 2 * (tap + 1 - kernel) or None) for tap in range(kernel)]
    shifted = (padded[:, :, rows, columns] for rows in spans for columns in spans)
    terms = (values * weights[:, tap : tap + 1] for tap, values in enumerate(shifted))
    return sum(terms, next(terms))


def enclosing_boxes(corners: Tensor) -> Tensor:
    """(N, 5) boxes of least area around convex (N, 4, 2) quadrangles. Each has a side along an edge."""
    across, down = (corners.roll(-1, dims=1) - corners).unbind(2)
    angles = torch.atan2(down, torch.where(across == 0, 1e-12, across))[:, :, None]
    cos, sin, (x, y) = angles.cos(), angles.sin(), corners[:, None].unbind(3)
    along, beside = x * cos + y * sin, y * cos - x * sin  # (N, edge, corner)
    (left, right), (top, bottom) = ((one.amin(2, True), one.amax(2, True)) for one in (along, beside))
    u, v, w, h = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    boxes = torch.cat([u * cos - v * sin, u * sin + v * cos, w, h, angles], dim=2)
    return boxes.gather(1, (w * h).argmin(dim=1, keepdim=True).expand(-1, 1, 5))[:, 0]

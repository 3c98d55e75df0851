"""The operators again, for one image and in operations that ONNX has. Export traces these.

A size read from a tensor is itself a tensor while tracing, so nothing here branches on one.
"""

from collections.abc import Sequence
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


def _sample(features: Tensor, size: Size, x: Tensor, y: Tensor) -> Tensor:
    """(1, C, A, B) bilinear samples of (1, C, *size) features at (A, B) positions.

    Pixel centres are at whole numbers, and features are zero outside the map.
    """
    height, width = size
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=2)
    return F.grid_sample(features, grid[None], align_corners=False)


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
    # The maps lie one below another, so that one call samples them all.
    sizes = [map_size(image, stride) for stride in strides]
    padded = (
        F.pad(one, (0, sizes[0][1] - size[1])) for one, size in zip(pyramid[1:], sizes[1:], strict=True)
    )
    atlas = torch.cat([pyramid[0], *padded], dim=2)
    heights, widths = (torch.stack(sides).float() for sides in zip(*sizes, strict=True))
    layout = torch.stack([heights.cumsum(0) - heights, heights, widths, 1 / torch.tensor(strides)])
    top, height, width, scale = layout[:, levels, None].unbind(0)
    cx, cy, w, h, angle = boxes[:, :, None].unbind(1)
    cx, cy, w, h = cx * scale, cy * scale, w * scale, h * scale
    cx, cy, w, h = (cx - 0.5, cy - 0.5, w, h) if aligned else (cx, cy, w.clamp(min=1), h.clamp(min=1))

    steps = ((torch.arange(bins * samples) + 0.5) / (bins * samples) - 0.5).view(bins, samples).T
    v, u = (
        one.reshape(samples**2, 1, bins**2)
        for one in torch.broadcast_tensors(steps[:, None, :, None], steps[:, None])
    )
    cos, sin = angle.cos(), angle.sin()
    x, y = cx + w * cos * u - h * sin * v, cy + w * sin * u + h * cos * v
    near = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
    x = torch.where(near, torch.minimum(x.clamp(min=0), width - 1), -2.0)
    y = torch.where(near, torch.minimum(y.clamp(min=0), height - 1) + top, -2.0)
    means = _sample(atlas, (heights.sum(), widths[0]), x.flatten(1), y.flatten(1)).mean(dim=2)
    return means.view(int(pyramid[0].size(1)), -1, bins, bins).transpose(0, 1)


def roi_align(
    pyramid: Sequence[Tensor], boxes: Tensor, levels: Tensor, strides: Sequence[int], bins: int, samples: int
) -> Tensor:
    """(R, C, bins, bins) crops of (R, 4) upright boxes, each from the map that `levels` picks."""
    crops, places = [], []
    for level, (features, stride) in enumerate(zip(pyramid, strides, strict=True)):
        places.append((levels == level).nonzero()[:, 0])
        own = torch.cat([boxes[places[-1]], torch.ones(1, 4)])  # runtimes fail on no boxes
        crops.append(
            _RoiAlign.apply(features, own, torch.zeros_like(own[:, 0]).long(), 1 / stride, bins, samples)
        )
    order = torch.cat([F.pad(own, (0, 1), value=2**30) for own in places]).argsort()
    return torch.cat(crops)[order[: boxes.size(0)]]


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
    samples = _sample(features, (height, width), x.flatten(1), y.flatten(1))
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

"""Rotated IoU, NMS and RoIAlign, and deformable convolution."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.case import Case, Setting, Work, as_lists, random_boxes


def _tensors(setting: Setting, *arrays: np.ndarray) -> list[Any]:
    import torch

    return [torch.tensor(array, dtype=torch.float32, device=setting.device) for array in arrays]


def _pair(extent: float, turn: float = 1) -> list[np.ndarray]:
    """`turn` converts the angles from clockwise radians."""
    return [random_boxes(1000, extent, seed) * [1, 1, 1, 1, turn] for seed in (0, 1)]


def our_iou(extent: float, setting: Setting) -> Work:
    from raydet.ops.iou import box_iou_rotated

    first, second = _tensors(setting, *_pair(extent))
    return lambda: [box_iou_rotated(first, second)]


def torchvision_iou(extent: float, setting: Setting) -> Work:
    from torchvision.ops import box_iou

    first, second = _tensors(setting, *_pair(extent, -180 / np.pi))
    return lambda: [box_iou(first, second, fmt="cxcywhr")]


def powerboxes_iou(extent: float, _: Setting) -> Work:
    from powerboxes import rotated_iou_distance

    first, second = _pair(extent, 180 / np.pi)
    return lambda: [rotated_iou_distance(first, second)]


def _overlaps(setting: Setting, answer: Any) -> list[Any]:
    """powerboxes gives 1 - IoU, as an array."""
    return [1 - answer[0]] if isinstance(answer[0], np.ndarray) else as_lists(setting, answer)


def nms(ours: bool, setting: Setting) -> Work:
    boxes, scores = _tensors(setting, random_boxes(5000, 1024, 0), np.random.default_rng(1).random(5000))
    if ours:
        from raydet.ops.nms import nms_rotated

        return lambda: [nms_rotated(boxes, scores, 0.3)]
    from mmcv.ops import nms_rotated

    return lambda: [nms_rotated(boxes, scores, 0.3)[1]]


def _there_and_back(operator: Callable[..., Any], *inputs: Any) -> Work:
    import torch

    output = operator(*(one.requires_grad_() for one in inputs))
    slope = torch.empty_like(output).copy_(torch.tensor(np.random.default_rng(2).random(output.shape)))

    def work() -> list[Any]:
        output = operator(*inputs)
        return [output, *torch.autograd.grad(output, inputs, slope)]

    return work


def roi_align(ours: bool, setting: Setting) -> Work:
    if ours:
        from raydet.ops.roi_align import roi_align_rotated
    else:
        from mmcv.ops import roi_align_rotated
    rng = np.random.default_rng(0)
    rois = np.column_stack([rng.integers(2, size=1024), random_boxes(1024, 640, 0)])
    features, rois = _tensors(setting, rng.normal(size=(2, 256, 80, 80)), rois)
    return _there_and_back(lambda maps: roi_align_rotated(maps, rois, 7, 1 / 8, 2, True, True), features)


def deform_conv(ours: bool, setting: Setting) -> Work:
    if ours:
        from raydet.ops.deform_conv import deform_conv2d
    else:
        from mmcv.ops import deform_conv2d
    rng, shapes = np.random.default_rng(0), [(2, 256, 40, 40), (2, 18, 40, 40), (256, 256, 3, 3)]
    inputs = _tensors(setting, *(rng.normal(size=shape) for shape in shapes))
    return _there_and_back(lambda *tensors: deform_conv2d(*tensors, (1, 1), (1, 1)), *inputs)


def _beside_mmcv(side: Callable[[bool, Setting], Work], tolerance: float) -> Case:
    return Case({"raydet": partial(side, True)}, {"mmcv": partial(side, False)}, tolerance, score=as_lists)


CASES = {
    **{
        f"iou-{name}": Case(
            {"raydet": partial(our_iou, extent)},
            {"torchvision": partial(torchvision_iou, extent), "powerboxes": partial(powerboxes_iou, extent)},
            tolerance=1e-3,
            repeats=15,
            score=_overlaps,
        )
        for name, extent in (("dense", 40), ("spread", 1024))
    },
    "nms": _beside_mmcv(nms, 0),
    "roi-align": _beside_mmcv(roi_align, 1e-4),
    "deform-conv": _beside_mmcv(deform_conv, 1e-4),
}

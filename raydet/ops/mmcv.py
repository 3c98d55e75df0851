"""Runs MMRotate on raydet's operators. Everything that reaches into mmcv, mmdet or mmrotate is here."""

import io
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor
from torch.nn.modules.utils import _pair

from raydet.ops.deform_conv import deform_conv2d
from raydet.ops.focal_loss import sigmoid_focal_loss
from raydet.ops.iou import as_clockwise, box_iou_rotated, differentiable_iou
from raydet.ops.nms import nms, nms_rotated
from raydet.ops.orientations import align_orientations
from raydet.ops.reassemble import reassemble
from raydet.ops.rectangles import rectangles_to_boxes
from raydet.ops.roi_align import pyramid_roi_align_rotated, roi_align_rotated
from raydet.ops.rotated_filter import active_rotated_filter


@cache
def install() -> None:
    """Import `mmdet.models` and `mmrotate.models`, quietly, with raydet's operators in place of mmcv's.

    Call it before importing either: they bind operators on import. Further calls do nothing. Where mmcv is
    compiled, its kernels serve only the operators that raydet lacks; elsewhere those fail when called.
    """
    if early := [name for name in ("mmdet.models", "mmrotate.structures") if name in sys.modules]:
        raise RuntimeError(f"{early[0]} is already imported: call raydet.ops.mmcv.install() before that")
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        try:
            import_module("mmcv._ext")
        except ImportError:
            sys.modules["mmcv._ext"] = _StandIn("mmcv._ext")
        _replace_operators()
        # The registries would import the data sets later, and print as they do.
        for name in ("mmdet.models", "mmrotate.models", "mmdet.datasets", "mmrotate.datasets"):
            import_module(name)
    _replace_host_code()


class _StandIn(ModuleType):
    """Has every kernel, since mmcv checks for them all on import, and runs none."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__spec__ = ModuleSpec(name, loader=None)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args: object, **kwargs: object) -> NoReturn:
            raise NotImplementedError(
                f"raydet does not provide mmcv's compiled operator {name!r}: "
                "choose a model that does without it, or install a compiled mmcv"
            )

        return missing


def _replace_operators() -> None:
    package = import_module("mmcv.ops")
    for module, name, operator in [
        ("active_rotated_filter", "active_rotated_filter", active_rotated_filter),
        ("box_iou_rotated", "box_iou_rotated", box_iou_rotated),
        ("carafe", "carafe", _carafe),
        ("deform_conv", "deform_conv2d", _deform_conv2d),
        ("diff_iou_rotated", "diff_iou_rotated_2d", _diff_iou_rotated_2d),
        ("focal_loss", "sigmoid_focal_loss", _sigmoid_focal_loss),
        ("nms", "batched_nms", _batched_nms(package.batched_nms)),
        ("nms", "nms", _nms),
        ("nms", "nms_rotated", _nms_rotated),
        ("roi_align", "roi_align", _roi_align),
        ("roi_align_rotated", "roi_align_rotated", roi_align_rotated),
    ]:
        setattr(import_module(f"mmcv.ops.{module}"), name, operator)
        setattr(package, name, operator)
    package.RoIAlignRotated.forward = _roi_layer_forward
    package.RiRoIAlignRotated.forward = _invariant_layer_forward


def _replace_host_code() -> None:
    extractor = import_module("mmrotate.models").RotatedSingleRoIExtractor
    extractor.forward = _pyramid_forward(extractor.forward)
    # Oriented R-CNN's proposals are rectangles already, yet each goes to OpenCV to have one fitted.
    coder: Any = import_module("mmrotate.models.task_modules.coders.delta_midpointoffset_rbbox_coder")
    coder.qbox2rbox = rectangles_to_boxes


def _roi_layer_forward(self: Any, features: Tensor, rois: Tensor) -> Tensor:
    return roi_align_rotated(
        features,
        rois,
        self.output_size,
        self.spatial_scale,
        self.sampling_ratio,
        self.aligned,
        self.clockwise,
    )


def _invariant_layer_forward(self: Any, features: Tensor, rois: Tensor) -> Tensor:
    crops = roi_align_rotated(
        features, rois, self.out_size, self.spatial_scale, self.num_samples, False, self.clockwise
    )
    return align_orientations(crops, rois[:, 5], self.num_orientations)


def _pyramid_forward(stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """MMRotate's extractor rounds RoIs to the features' dtype, and goes to the host once per level."""

    def forward(self: Any, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: Any = None) -> Tensor:
        layer = self.roi_layers[0]
        if type(layer).forward is not _roi_layer_forward:
            return stock(self, feats, rois, roi_scale_factor)
        levels = self.map_roi_levels(rois.nan_to_num().abs(), len(feats))  # a NaN level would be no index
        scales = [each.spatial_scale for each in self.roi_layers]
        rois = self.roi_rescale(rois, roi_scale_factor)
        return pyramid_roi_align_rotated(
            feats,
            rois,
            levels,
            layer.output_size,
            scales,
            layer.sampling_ratio,
            layer.aligned,
            layer.clockwise,
        )

    return forward


# The rest give raydet's operators mmcv's signatures.


def _carafe(features: Tensor, masks: Tensor, kernel_size: int, *_: object) -> Tensor:
    return reassemble(features, masks, kernel_size)


def _roi_align(
    features: Tensor,
    rois: Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    if pool_mode != "avg":
        raise NotImplementedError(f"raydet's RoIAlign averages, and has no pool_mode {pool_mode!r}")
    return torchvision.ops.roi_align(features, rois, output_size, spatial_scale, sampling_ratio, aligned)


def _deform_conv2d(
    features: Tensor,
    offsets: Tensor,
    weight: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *_: object,
) -> Tensor:
    return deform_conv2d(features, offsets, weight, _pair(stride), _pair(padding), _pair(dilation))


def _diff_iou_rotated_2d(first: Tensor, second: Tensor) -> Tensor:
    return differentiable_iou(first.flatten(0, 1), second.flatten(0, 1)).view(first.shape[:2])


def _sigmoid_focal_loss(
    logits: Tensor,
    labels: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    losses = sigmoid_focal_loss(logits, labels, gamma, alpha)
    if weight is not None:
        losses = losses * weight[labels, None]
    return losses if reduction == "none" else losses.sum() / {"sum": 1, "mean": len(logits)}[reduction]


def _scored(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes[kept], scores[kept, None]], dim=1), kept


def _nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    grown = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    kept = nms(grown, scores, iou_threshold, labels, max_num if max_num > 0 else None)
    return _scored(boxes, scores, kept[scores[kept] > score_threshold] if score_threshold > 0 else kept)


def _nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
    max_num: int = -1,
) -> tuple[Tensor, Tensor]:
    limit = max_num if max_num > 0 else None
    return _scored(
        dets, scores, nms_rotated(as_clockwise(dets, clockwise), scores, iou_threshold, labels, limit)
    )


def _batched_nms(stock: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., tuple[Tensor, Tensor]]:
    """mmcv parts classes by shifting their boxes, which fails below zero and compares every pair."""

    def batched_nms(
        boxes: Tensor,
        scores: Tensor,
        idxs: Tensor,
        nms_cfg: Mapping[str, Any] | None,
        class_agnostic: bool = False,
    ) -> tuple[Tensor, Tensor]:
        options = dict(nms_cfg or {})
        kind = options.pop("type", "nms")
        if nms_cfg is None or kind not in ("nms", "nms_rotated"):
            return stock(boxes, scores, idxs, nms_cfg, class_agnostic)
        options.pop("split_thr", None)
        labels = None if options.pop("class_agnostic", class_agnostic) else idxs
        return (_nms if kind == "nms" else _nms_rotated)(boxes, scores, labels=labels, **options)

    return batched_nms

"""Runs an MMRotate network as a `Detector`. Its angles are raydet's already: radians, clockwise."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from raydet.boxes import Detections
from raydet.detectors.backbone import Backbone
from raydet.detectors.protocol import Detector
from raydet.errors import UserError
from raydet.ops.mmcv import install

install()

from mmdet.models.dense_heads.base_dense_head import BaseDenseHead  # noqa: E402
from mmdet.models.roi_heads import BBoxHead  # noqa: E402
from mmdet.structures import DetDataSample  # noqa: E402
from mmdet.structures.bbox import get_box_tensor  # noqa: E402
from mmengine import ConfigDict, DefaultScope, MMLogger  # noqa: E402
from mmengine.structures import InstanceData  # noqa: E402
from mmrotate.registry import MODELS  # noqa: E402
from mmrotate.structures import RotatedBoxes  # noqa: E402

MODELS.register_module("TimmBackbone", module=Backbone, force=True)
warnings.filterwarnings("ignore", module=r"mm(cv|det|engine|rotate)\.")
warnings.filterwarnings("ignore", message="torch.meshgrid")

# mmengine imports and calls any dotted name that it finds under `type`, and a bundle may come from anywhere.
ALLOWED_TYPES = frozenset(
    """
    AlignConv DeltaXYWHTRBBoxCoder FakeRotatedAnchorGenerator GN MidpointOffsetCoder OrientedRPNHead
    PseudoRotatedAnchorGenerator RBbox2HBboxOverlaps2D RBboxOverlaps2D RefineSingleStageDetector
    RoIAlignRotated RotatedSingleRoIExtractor S2AHead S2ARefineHead TimmBackbone nms nms_rotated
    mmdet.AnchorGenerator mmdet.CrossEntropyLoss mmdet.FPN mmdet.FasterRCNN mmdet.FocalLoss mmdet.Linear
    mmdet.MaxIoUAssigner mmdet.RandomSampler mmdet.Shared2FCBBoxHead mmdet.SmoothL1Loss mmdet.StandardRoIHead
    """.split()  # noqa: SIM905
)


def _check(node: Any) -> None:
    if isinstance(node, dict):
        if "type" in node and str(node["type"]) not in ALLOWED_TYPES:
            raise UserError(f"{node['type']!r} is not a part that raydet builds")
        if "_scope_" in node:  # this key makes mmengine import a package
            raise UserError("'_scope_' is not a setting that raydet accepts")
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _check(child)


class Adapter(Detector):
    optimizer_defaults: ClassVar = {
        "adamw": {"lr": 2e-4, "weight_decay": 0.05, "clip_norm": 35},
        "sgd": {"lr": 0.005, "weight_decay": 1e-4, "clip_norm": 35},
    }

    def __init__(self, network: dict[str, Any]) -> None:
        super().__init__()
        _check(network)
        MMLogger.get_current_instance().setLevel("ERROR")
        with DefaultScope.overwrite_default_scope("mmrotate"):
            self.network = MODELS.build(ConfigDict(network))

    def initialise(self, pretrained: bool) -> None:
        self.network.init_weights()
        if pretrained:
            self.network.backbone.load_pretrained()

    def dense_parts(self) -> list[nn.Module]:
        heads = [module for module in self.modules() if isinstance(module, BaseDenseHead | BBoxHead)]
        return [self.network.backbone, self.network.neck, *heads]

    def forward(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        samples = _samples(images)
        for sample, target in zip(samples, targets, strict=True):
            sample.gt_instances = InstanceData(
                bboxes=RotatedBoxes(images.new_tensor(target.boxes)),
                labels=torch.tensor(target.labels, device=images.device),
            )
        return {
            name.replace("loss_", ""): torch.stack(value).sum() if isinstance(value, list) else value
            for name, value in self.network.loss(images, samples).items()
            if "loss" in name  # the rest are accuracies
        }

    def predict(self, images: Tensor) -> list[Detections]:
        found = [
            sample.pred_instances for sample in self.network.predict(images, _samples(images), rescale=False)
        ]
        return [
            Detections.of(get_box_tensor(one.bboxes).cpu(), one.labels.cpu(), one.scores.cpu())
            for one in found
        ]


def _samples(images: Tensor) -> list[DetDataSample]:
    shape = tuple(images.shape[2:])
    return [DetDataSample(metainfo={"img_shape": shape, "pad_shape": shape}) for _ in images]

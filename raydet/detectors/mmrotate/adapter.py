"""Runs an MMRotate network as a `Detector`. Its angles are raydet's already: radians, clockwise."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

import torch
from mmengine import ConfigDict, DefaultScope, MMLogger
from mmengine.structures import InstanceData
from torch import Tensor, nn

from raydet.boxes import Detections, corners
from raydet.detectors.architecture import Node, nodes
from raydet.detectors.backbone import WRAPPERS, Backbone
from raydet.detectors.checkpoint import load_all, read_checkpoint, tensors_in
from raydet.detectors.mmrotate import allowed, assigners, traced
from raydet.detectors.mmrotate.library import (
    BOX_HEADS,
    MODELS,
    TASK_UTILS,
    BaseDenseHead,
    DetDataSample,
    QuadriBoxes,
    RotatedBoxes,
    get_box_tensor,
)
from raydet.detectors.mmrotate.metric_head import MetricRoIHead
from raydet.detectors.mmrotate.pyramid import Pyramid
from raydet.detectors.mmrotate.rtmdet_head import RTMDetRHead
from raydet.detectors.protocol import BACKGROUND, Candidates, Detector
from raydet.nn.lsknet import LSKNet
from raydet.ops.sparse_grad import skip_zero_gradients
from raydet.ops.upload import upload

MODELS.register_module("TimmBackbone", module=Backbone, force=True)
for _part in (LSKNet, MetricRoIHead, Pyramid, RTMDetRHead):
    MODELS.register_module(module=_part, force=True)
for _assigner in (assigners.MaxIoU, assigners.DynamicSoftLabel):  # under the names that stored networks use
    TASK_UTILS.register_module(_assigner.__bases__[0].__name__, module=_assigner, force=True)


def build(network: Node) -> Detector:
    allowed.check(network)
    return Adapter(network)


class Adapter(Detector):
    """`network` is a config's `model`. Its `pixels`, if any, tell how the backbone wants 8-bit images."""

    optimizer_defaults: ClassVar = {
        "adamw": {"lr": 2e-4, "weight_decay": 0.05, "clip_norm": 35},
        "sgd": {"lr": 0.005, "weight_decay": 1e-4, "clip_norm": 35},
    }

    def __init__(self, network: Node) -> None:
        super().__init__()
        config = ConfigDict(network)
        self.pixels = config.pop("pixels", None)
        self.straighten = config.pop("straighten", False)
        self.classes = next(node["num_classes"] for node in nodes(network) if "num_classes" in node)
        types = {node.get("type") for node in nodes(network)}
        self.takes_corners = "GVBBoxHead" in types
        self.oriented = all(node.get("oriented", True) for node in nodes(network))
        MMLogger.get_current_instance().setLevel("ERROR")
        with DefaultScope.overwrite_default_scope("mmrotate"):
            if types & {"ReResNet", "ReFPN"}:
                from raydet.detectors.mmrotate.equivariant import build_equivariant  # needs the extra

                self.network: Any = build_equivariant(lambda: MODELS.build(config))
            else:
                self.network = MODELS.build(config)

    def initialise(self, pretrained: bool | Path) -> bool:
        self.network.init_weights()
        backbone = self.network.backbone
        if not isinstance(pretrained, Path):
            return pretrained and isinstance(backbone, Backbone) and backbone.load_published()
        if isinstance(backbone, Backbone):
            backbone.load_file(pretrained)
        else:
            state = tensors_in(read_checkpoint(pretrained), WRAPPERS)
            load_all(backbone, state, pretrained, "Give weights of this model's backbone.", extras=True)
        return True

    def backbone(self) -> nn.Module:
        return self.network.backbone

    def speed_up_on_cpu(self, own_norms: bool) -> None:
        super().speed_up_on_cpu(own_norms)
        if hasattr(self.network, "rpn_head"):
            skip_zero_gradients(self.network.rpn_head.rpn_conv)

    def dense_parts(self) -> list[nn.Module]:
        return [self.network.backbone, self.network.neck, *self._heads()]

    def _heads(self) -> list[Any]:
        """In the order in which they run."""
        return [module for module in self.modules() if isinstance(module, (BaseDenseHead, *BOX_HEADS))]

    def class_rows(self) -> dict[str, Tensor]:
        rows = {}
        for name, parameter in self.named_parameters():
            path, index = name.split("."), torch.arange(len(parameter))
            if path[-2] in ("fc_cls", "metric"):
                rows[name] = index.masked_fill(index == self.classes, BACKGROUND)
            elif path[-2] == "retina_cls" or "rtm_cls" in path:
                rows[name] = index % self.classes
            elif path[-2] in ("fc_reg", "fc_fix", "fc_ratio"):
                head: Any = self.get_submodule(".".join(path[:-2]))
                if not head.reg_class_agnostic:
                    rows[name] = index * self.classes // len(index)
        return rows

    def forward(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        samples = _samples(images)
        for sample, target in zip(samples, targets, strict=True):
            if not self.oriented:
                target = target.upright()
            boxes = (
                QuadriBoxes(upload(corners(target.boxes), images).flatten(1))
                if self.takes_corners
                else RotatedBoxes(upload(target.boxes, images))
            )
            labels = upload(target.labels, images, torch.long)
            sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
        return {
            name.replace("loss_", ""): torch.stack(value).sum() if isinstance(value, list) else value
            for name, value in self.network.loss(self._normalised(images), samples).items()
            if "loss" in name  # the rest are accuracies
        }

    def predict(self, images: Tensor) -> list[Detections]:
        return [
            Detections.of(
                self._straight(get_box_tensor(one.bboxes)).cpu(), one.labels.cpu(), one.scores.cpu()
            )
            for one in self._predict(images)
        ]

    def traced(self, image: Tensor) -> Candidates:
        boxes, labels, scores = traced.candidates(self.network, self._normalised(image))
        return self._straight(boxes), labels, scores

    def _straight(self, boxes: Tensor) -> Tensor:
        if not self.straighten:
            return boxes
        return torch.cat([boxes[:, :4], (boxes[:, 4:] / (torch.pi / 2)).round() * (torch.pi / 2)], dim=1)

    def evidence(self, images: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        head, maps, logits = self._heads()[-1], list[Tensor](), list[Tensor]()
        with ExitStack() as hooks:
            hooks.enter_context(self.network.neck.register_forward_hook(lambda *call: maps.extend(call[2])))
            for layer in _class_layers(head):
                hooks.enter_context(layer.register_forward_hook(lambda *call: logits.append(call[2])))
            self._predict(images)
        if isinstance(head, BOX_HEADS) and logits:
            return maps, logits[0].softmax(dim=1)[:, :-1]
        return maps, torch.cat([images.new_zeros(0), *(level.flatten() for level in logits)]).sigmoid()

    def _predict(self, images: Tensor) -> list[InstanceData]:
        samples = self.network.predict(self._normalised(images), _samples(images), rescale=False)
        return [sample.pred_instances for sample in samples]

    def _normalised(self, images: Tensor) -> Tensor:
        if self.pixels is None:
            return images
        mean, std = (upload(self.pixels[key], images).view(-1, 1, 1) for key in ("mean", "std"))
        return ((images if self.pixels["rgb"] else images.flip(1)) * 255 - mean) / std


def _class_layers(head: Any) -> list[nn.Module]:
    if isinstance(head, RTMDetRHead):
        return list(head.rtm_cls)
    return [head.fc_cls if isinstance(head, BOX_HEADS) else head.retina_cls]


def _samples(images: Tensor) -> list[DetDataSample]:
    shape = tuple(images.shape[2:])
    return [DetDataSample(metainfo={"img_shape": shape, "pad_shape": shape}) for _ in images]

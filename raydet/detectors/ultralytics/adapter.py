"""Runs an Ultralytics network as a `Detector`, with the library's losses but none of its loaders."""

import logging
import re
from abc import abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raydet.boxes import Detections, Floats, to_xyxy
from raydet.detectors.architecture import CANDIDATES, Node
from raydet.detectors.checkpoint import read_checkpoint
from raydet.detectors.protocol import Candidates, Detector, FetchError
from raydet.detectors.transfer import transfer
from raydet.detectors.ultralytics import allowed
from raydet.detectors.ultralytics.changes import BoxLoss, assign_by_image, change_layers, fuse_norms
from raydet.detectors.ultralytics.library import DEFAULT_CFG, tasks
from raydet.detectors.ultralytics.published import fetch, network_in, published_name, state_of
from raydet.nn.slide_loss import EMASlideLoss
from raydet.ops.portable import best_pairs
from raydet.ops.upload import upload

log = logging.getLogger(__name__)

CLASS_LAYERS = re.compile(r"cv3\.\d\.2\.|score_head|class_embed")


def build(network: Node) -> Detector:
    allowed.check(network)
    return Transformer(network) if network["head"][-1][2] == "RTDETRDecoder" else Yolo(network)


class Adapter(Detector):
    def __init__(self, declared: Node, network: nn.Module) -> None:
        super().__init__()
        self.declared = declared
        self.network: Any = network
        self.oriented = declared["head"][-1][2].startswith("OBB")

    @abstractmethod
    def _decode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, 5) boxes and their (B, N, classes) scores."""

    def initialise(self, pretrained: bool | Path) -> bool:
        file = self._published() if pretrained is True else pretrained
        if not isinstance(file, Path):
            return False
        share = transfer(self, state_of(network_in(read_checkpoint(file), file), "network."), file)
        log.info("%.0f%% of the weights start from %s, and the rest at random.", 100 * share, file)
        return True

    def _published(self) -> Path | None:
        try:
            return fetch(published_name(self.declared))
        except FetchError as error:
            if "published_as" in self.declared:
                raise
            log.warning("LDENet goes without YOLOv8's weights: %s.", error)
            return None

    def speed_up_on_cpu(self, own_norms: bool) -> None:
        super().speed_up_on_cpu(own_norms)
        if own_norms:
            fuse_norms(self.network)

    def class_rows(self) -> dict[str, Tensor]:
        return {
            name: torch.arange(len(p)) for name, p in self.named_parameters() if CLASS_LAYERS.search(name)
        }

    def predict(self, images: Tensor) -> list[Detections]:
        found = map(_best, *self._decode(images))
        return [Detections.of(*(part.cpu() for part in one)) for one in found]

    def traced(self, image: Tensor) -> Candidates:
        boxes, scores = self._decode(image)
        return _best(boxes[0], scores[0])

    def evidence(self, images: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        maps: list[Tensor] = []
        with self.network.model[-1].register_forward_pre_hook(lambda _, inputs: maps.extend(inputs[0])):
            return maps, self._decode(images)[1]

    def _batch(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        objects = Detections.concatenate(targets)
        boxes = _oriented(objects.boxes) if self.oriented else _upright(objects.boxes)
        boxes[:, :4] /= np.tile(images.shape[:1:-1], 2)
        return {
            "img": images,
            "batch_idx": upload(np.repeat(range(len(targets)), [len(one) for one in targets]), images),
            "cls": upload(objects.labels, images),
            "bboxes": upload(boxes, images),
        }


class Yolo(Adapter):
    """`built_for` is the class count that sets the width of the class branch, if that is not `nc`."""

    optimizer_defaults: ClassVar = {
        "adamw": {"lr": 1e-3, "weight_decay": 0.01, "clip_norm": 10},
        "sgd": {"lr": 0.01, "weight_decay": 5e-4, "clip_norm": 10},
    }
    progress: Tensor

    def __init__(self, network: Node) -> None:
        kind = tasks.OBBModel if network["head"][-1][2].startswith("OBB") else tasks.DetectionModel
        super().__init__(network, kind(deepcopy(network), nc=network.get("built_for"), verbose=False))
        change_layers(self.network, network)
        self.network.args = DEFAULT_CFG  # the losses' weights
        self.network.model[-1].dynamic = True  # cached anchors would not follow the model to another device
        self.criterion: Any = None
        self.slide = EMASlideLoss() if network.get("slide_loss") else None
        self.two_heads = hasattr(self.network.model[-1], "one2one_cv2")
        if self.two_heads:
            self.register_buffer("progress", torch.tensor(0.0))

    def backbone(self) -> nn.Module:
        return self.network.model[: len(self.network.yaml["backbone"])]

    def dense_parts(self) -> list[nn.Module]:
        return [self.network]

    def exact_methods(self) -> list[tuple[nn.Module, str]]:
        head = self.network.model[-1]
        angles = [*getattr(head, "cv4", ()), *getattr(head, "one2one_cv4", ())]  # in bf16, 0.7 degrees apart
        return [(head, "_inference"), *((branch[-1], "forward") for branch in angles)]

    def replayable(self) -> nn.Module:
        return self.network

    def forward(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        self.criterion = self.criterion or self._criterion()  # it keeps the device it first sees
        losses, named = self.criterion(self.network(images), self._batch(images, targets))
        return {
            name.removesuffix("_loss"): loss / len(images) for name, loss in zip(named, losses, strict=True)
        }

    def after_epoch(self, epoch: int, epochs: int) -> None:
        if self.two_heads:
            self.progress.fill_(epoch / max(epochs - 1, 1))
            self.criterion = None

    def _criterion(self) -> Any:
        criterion = self.network.init_criterion()
        if self.two_heads:  # the loss moves its weight from one head to the other as training goes on
            criterion.updates = float(self.progress) * (DEFAULT_CFG.epochs - 1) - 1
            criterion.update()
        for head in (criterion.one2many, criterion.one2one) if self.two_heads else (criterion,):
            head.assigner.forward = partial(assign_by_image, head.assigner.forward)
        if self.slide:
            criterion.bce = self.slide
        if self.slide or "shape_iou" in self.declared:
            criterion.bbox_loss = BoxLoss(criterion.bbox_loss, self.declared.get("shape_iou"), self.slide)
        return criterion

    def _decode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.network(images)[0].transpose(1, 2)  # each: cx, cy, w, h, the classes' scores, any angle
        angles = rows[..., -1:] if self.oriented else torch.zeros_like(rows[..., :1])
        return torch.cat([rows[..., :4], angles], dim=2), rows[..., 4 : 4 + self.declared["nc"]]


class Transformer(Adapter):
    optimizer_defaults: ClassVar = {
        "adamw": {"lr": 1e-4, "weight_decay": 1e-4, "clip_norm": 10},
        "sgd": {"lr": 0.01, "weight_decay": 5e-4, "clip_norm": 10},
    }

    def __init__(self, network: Node) -> None:
        super().__init__(network, tasks.RTDETRDetectionModel(deepcopy(network), verbose=False))
        self.network.nc = network["nc"]
        self.network.model[-1].dynamic = True  # or an export would keep the traced image's anchors

    def dense_parts(self) -> list[nn.Module]:
        return list(self.network.model[:-1])  # the decoder refines boxes in every layer

    def forward(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        return {"matching": self.network.loss(self._batch(images, targets))[0]}

    def _decode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, logits, *_ = self.network(images)[1]
        sides = torch.stack([torch.as_tensor(images.size(axis)) for axis in (3, 2, 3, 2)]).to(boxes)
        return F.pad(boxes[0] * sides, (0, 1)), logits[0].sigmoid()


def _best(boxes: Tensor, scores: Tensor) -> Candidates:
    rows, labels, best = best_pairs(scores, CANDIDATES)
    return boxes[rows], labels, best


def _oriented(boxes: Floats) -> Floats:
    """Ultralytics' angles are clockwise radians too, but in [-pi/4, 3 pi/4)."""
    return np.column_stack([boxes[:, :4], (boxes[:, 4] + np.pi / 4) % np.pi - np.pi / 4])


def _upright(boxes: Floats) -> Floats:
    xyxy = to_xyxy(boxes)
    return np.column_stack([boxes[:, :2], xyxy[:, 2:] - xyxy[:, :2]])

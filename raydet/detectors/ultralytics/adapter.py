"""Runs an Ultralytics network as a `Detector`, with the library's losses but none of its loaders."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from raydet.boxes import Detections, Floats, to_xyxy
from raydet.detectors.protocol import CANDIDATES, Detector
from raydet.detectors.ultralytics.library import DEFAULT_CFG, FOLDER, tasks
from raydet.errors import UserError

RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"

# Ultralytics calls any layer name that it is given and evaluates the `activation` key, and a bundle may come
# from anywhere.
ALLOWED_LAYERS = frozenset({"C2f", "Concat", "Conv", "Detect", "OBB", "SPPF", "nn.Upsample"})
ALLOWED_KEYS = frozenset({"backbone", "head", "nc", "published_as", "scale", "scales"})


class Adapter(Detector):
    optimizer_defaults: ClassVar = {
        "adamw": {"lr": 1e-3, "weight_decay": 0.01, "clip_norm": 10},
        "sgd": {"lr": 0.01, "weight_decay": 5e-4, "clip_norm": 10},
    }

    def __init__(self, network: dict[str, Any]) -> None:
        super().__init__()
        layers = {str(layer[2]) for layer in network["backbone"] + network["head"]}
        if unknown := (layers - ALLOWED_LAYERS) | (network.keys() - ALLOWED_KEYS):
            raise UserError(f"{min(unknown)!r} is not a part that raydet builds")
        self.oriented = "OBB" in layers
        self.network = (tasks.OBBModel if self.oriented else tasks.DetectionModel)(
            deepcopy(network), verbose=False
        )
        self.network.args = DEFAULT_CFG  # the losses' weights
        self.network.model[-1].dynamic = True  # cached anchors would not follow the model to another device
        self.criterion: Any = None

    def initialise(self, pretrained: bool) -> None:
        if not pretrained:
            return
        file = FOLDER / f"{self.network.yaml['published_as']}.pt"
        if not file.exists():
            try:
                FOLDER.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(f"{RELEASE}/{file.name}", str(file))
            except OSError as error:
                raise UserError(f"cannot fetch {RELEASE}/{file.name} to {FOLDER} ({error})") from error
        self.network.load(tasks.load_checkpoint(file)[0], verbose=False)

    def dense_parts(self) -> list[nn.Module]:
        return [self.network]

    def forward(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        self.criterion = self.criterion or self.network.init_criterion()  # it keeps the device it first sees
        objects = Detections.concatenate(targets)
        boxes = _oriented(objects.boxes) if self.oriented else _upright(objects.boxes)
        boxes[:, :4] /= np.tile(images.shape[:1:-1], 2)
        batch = {
            "batch_idx": images.new_tensor(np.repeat(range(len(targets)), [len(one) for one in targets])),
            "cls": images.new_tensor(objects.labels),
            "bboxes": images.new_tensor(boxes),
        }
        losses, named = self.criterion(self.network(images), batch)
        return {
            name.removesuffix("_loss"): loss / len(images) for name, loss in zip(named, losses, strict=True)
        }

    def predict(self, images: Tensor) -> list[Detections]:
        classes, found = self.network.yaml["nc"], []
        for rows in self.network(images)[0].mT:  # each row: cx, cy, w, h, a score for each class, any angle
            scores = rows[:, 4 : 4 + classes].flatten()
            scores, index = scores.topk(min(CANDIDATES, len(scores)))
            rows = rows[index // classes]
            angle = rows[:, -1:] if self.oriented else torch.zeros_like(rows[:, :1])
            boxes = torch.cat([rows[:, :4], angle], dim=1)
            found.append(Detections.of(boxes.cpu(), (index % classes).cpu(), scores.cpu()))
        return found


def _oriented(boxes: Floats) -> Floats:
    """Ultralytics' angles are clockwise radians too, but in [-pi/4, 3 pi/4)."""
    return np.column_stack([boxes[:, :4], (boxes[:, 4] + np.pi / 4) % np.pi - np.pi / 4])


def _upright(boxes: Floats) -> Floats:
    xyxy = to_xyxy(boxes)
    return np.column_stack([boxes[:, :2], xyxy[:, 2:] - xyxy[:, :2]])

"""The detectors on offer, by name."""

from pydantic import ValidationError

from raydet.config import ModelConfig
from raydet.detectors.architecture import Model
from raydet.detectors.mmrotate.comparisons import GlidingVertex, ReDet, RoITransformer, RotatedFasterRCNN
from raydet.detectors.mmrotate.oriented_rcnn import MCMOrientedRCNN, OrientedRCNN
from raydet.detectors.mmrotate.rtmdet import RTMDetR
from raydet.detectors.mmrotate.s2anet import S2ANet
from raydet.detectors.ultralytics.ldenet import LDENet
from raydet.detectors.ultralytics.yolo import RTDETR, YOLO11, YOLO26, YOLOv5, YOLOv8, YOLOv9, YOLOv10
from raydet.errors import UserError, describe

MODELS: dict[str, type[Model]] = {
    "mcm-oriented-rcnn": MCMOrientedRCNN,
    "ldenet": LDENet,
    "oriented-rcnn": OrientedRCNN,
    "s2anet": S2ANet,
    "rtmdet-r": RTMDetR,
    "roi-transformer": RoITransformer,
    "gliding-vertex": GlidingVertex,
    "rotated-faster-rcnn": RotatedFasterRCNN,
    "redet": ReDet,
    "yolov5": YOLOv5,
    "yolov8": YOLOv8,
    "yolov9": YOLOv9,
    "yolov10": YOLOv10,
    "yolo11": YOLO11,
    "yolo26": YOLO26,
    "rt-detr": RTDETR,
}


def find_model(config: ModelConfig, where: str = "model", scratch: bool = False) -> Model:
    """The named detector with its settings checked. `where` names the config key in messages."""
    if config.name not in MODELS:
        raise UserError(f"{where}: no detector is called {config.name!r}. Choose from {', '.join(MODELS)}.")
    model = MODELS[config.name]
    try:
        return model.model_validate((model.scratch_defaults if scratch else {}) | (config.model_extra or {}))
    except ValidationError as error:
        keys = ", ".join([*ModelConfig.model_fields, *model.model_fields])
        raise UserError(
            f"{where}: correct these settings ({config.name} takes {keys}):\n{describe(error)}"
        ) from None

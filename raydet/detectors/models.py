"""The detectors on offer, by name."""

from pydantic import ValidationError

from raydet.config import ModelConfig
from raydet.detectors.architecture import Model
from raydet.detectors.mmrotate.oriented_rcnn import OrientedRCNN
from raydet.detectors.mmrotate.s2anet import S2ANet
from raydet.detectors.ultralytics.yolo import YOLOv8
from raydet.errors import UserError, describe

MODELS: dict[str, type[Model]] = {
    "oriented-rcnn": OrientedRCNN,
    "s2anet": S2ANet,
    "yolov8": YOLOv8,
}


def find_model(config: ModelConfig, where: str = "model") -> Model:
    """The named detector with its settings checked. `where` names the config key in messages."""
    if config.name not in MODELS:
        raise UserError(f"{where}: no detector is called {config.name!r}. Choose from {', '.join(MODELS)}.")
    model = MODELS[config.name]
    try:
        return model.model_validate(config.model_extra)
    except ValidationError as error:
        keys = ", ".join([*ModelConfig.model_fields, *model.model_fields])
        raise UserError(
            f"{where}: correct these settings ({config.name} takes {keys}):\n{describe(error)}"
        ) from None

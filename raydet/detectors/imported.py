"""A model from another program's checkpoint, with what that program knew about running it."""

from dataclasses import dataclass

from raydet.data.pixels.resize import Resize
from raydet.detectors.architecture import Architecture
from raydet.detectors.protocol import Detector

ENLARGE = 64  # a zoom at which `max_side` alone decides: both libraries also enlarge small images


@dataclass(frozen=True)
class Imported:
    architecture: Architecture
    detector: Detector
    class_count: int
    classes: list[str]  # empty if the files do not name them
    resize: Resize
    nms_iou: float

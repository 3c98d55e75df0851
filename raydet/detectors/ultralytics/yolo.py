"""YOLO models, from the layer lists that Ultralytics ships. The head is oriented if the labels are."""

from importlib.metadata import distribution
from pathlib import Path
from typing import Literal

import yaml

from raydet.detectors.architecture import Architecture, Model


class YOLOv8(Model):
    size: Literal["n", "s", "m", "l", "x"] = "n"

    def architecture(self, classes: int, oriented: bool) -> Architecture:
        head = "-obb" if oriented else ""
        file = distribution("ultralytics").locate_file(f"ultralytics/cfg/models/v8/yolov8{head}.yaml")
        network = yaml.safe_load(Path(str(file)).read_bytes())
        network |= {"nc": classes, "scale": self.size, "published_as": f"yolov8{self.size}{head}"}
        return Architecture(library="ultralytics", network=network)

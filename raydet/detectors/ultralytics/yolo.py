"""Models from the layer lists that Ultralytics ships. Oriented labels get an oriented head, if any."""

from importlib.metadata import distribution
from pathlib import Path
from typing import ClassVar, Literal

import yaml

from raydet.detectors.architecture import Architecture, Model

Size = Literal["n", "s", "m", "l", "x"]


class Shipped(Model):
    # The names of its layer list and of its weights. `{head}` marks a family that has an oriented head.
    layers: ClassVar[str]
    weights: ClassVar[str]

    size: str

    def architecture(self, classes: int, oriented: bool) -> Architecture:
        blanks = {"size": self.size, "head": "-obb" if oriented else ""}
        path = f"ultralytics/cfg/models/{self.layers.format(**blanks)}.yaml"
        network = yaml.safe_load(Path(str(distribution("ultralytics").locate_file(path))).read_bytes())
        network |= {"nc": classes, "published_as": self.weights.format(**blanks)}
        if "scales" in network:
            network["scale"] = self.size
        return Architecture(library="ultralytics", network=network)


class YOLOv5(Shipped):
    layers, weights = "v5/yolov5", "yolov5{size}u"
    size: Size = "n"


class YOLOv8(Shipped):
    layers, weights = "v8/yolov8{head}", "yolov8{size}{head}"
    size: Size = "n"


class YOLOv9(Shipped):
    layers, weights = "v9/yolov9{size}", "yolov9{size}"
    size: Literal["t", "s", "m", "c", "e"] = "t"


class YOLOv10(Shipped):
    layers, weights = "v10/yolov10{size}", "yolov10{size}"
    size: Literal["n", "s", "m", "b", "l", "x"] = "n"


class YOLO11(Shipped):
    layers, weights = "11/yolo11{head}", "yolo11{size}{head}"
    size: Size = "n"


class YOLO26(Shipped):
    layers, weights = "26/yolo26{head}", "yolo26{size}{head}"
    size: Size = "n"


class RTDETR(Shipped):
    layers, weights = "rt-detr/rtdetr-{size}", "rtdetr-{size}"
    size: Literal["l", "x"] = "l"

"""LDENet: YOLOv8 with dynamic blocks, dynamic upsampling and two other losses. Each is a switch."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt

from raydet.detectors.architecture import Architecture
from raydet.detectors.ultralytics.yolo import Size, YOLOv8


class LDENet(YOLOv8):
    size: Size = "s"
    dlcm: bool = True
    dlcm_experts: PositiveInt = 4
    dysample: bool = True
    dysample_groups: PositiveInt = 4
    dysample_style: Literal["lp", "pl"] = "lp"
    slide_loss: bool = True
    shape_iou: bool = True
    shape_iou_power: NonNegativeFloat = 1

    def architecture(self, classes: int, oriented: bool) -> Architecture:
        parts = {
            "dlcm": {"experts": self.dlcm_experts},
            "dysample": {"groups": self.dysample_groups, "style": self.dysample_style},
            "slide_loss": True,
            "shape_iou": {"power": self.shape_iou_power},
        }
        network = super().architecture(classes, oriented).network
        del network["published_as"]  # its authors offer no weights; see `published_name`
        network |= {name: part for name, part in parts.items() if getattr(self, name)}
        return Architecture(library="ultralytics", network=network)

"""Oriented R-CNN (Xie et al., ICCV 2021), and its improvement for wildfires. Defaults are as published."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from raydet.detectors.architecture import Architecture, Node
from raydet.detectors.mmrotate.parts import Upsampler, box_coder
from raydet.detectors.mmrotate.two_stage import ROTATED_ALIGN, TwoStage


class OrientedRCNN(TwoStage):
    def architecture(self, classes: int, oriented: bool) -> Architecture:
        coder = {
            "type": "MidpointOffsetCoder",
            "angle_version": "le90",
            "target_stds": [1, 1, 1, 1, 0.5, 0.5],
        }
        proposer = self.proposer("OrientedRPNHead", coder)
        return self.assemble(proposer, self.roi_head(classes), ["RBboxOverlaps2D"], nms_iou=0.8)

    def roi_head(self, classes: int) -> Node:
        coder = box_coder([0.1, 0.1, 0.2, 0.2, 0.1], angle_version="le90", edge_swap=True)
        return {
            "type": "mmdet.StandardRoIHead",
            "bbox_roi_extractor": self.extractor(ROTATED_ALIGN),
            "bbox_head": self.box_head(classes, coder),
        }


class MCMOrientedRCNN(OrientedRCNN):
    backbone: str = "resnext50_32x4d"
    upsampler: Upsampler = "carafe"
    mcm: bool = True
    mcm_weight: NonNegativeFloat = 0.02
    mcm_width: PositiveInt = 256
    mcm_proxies: PositiveInt = 3
    mcm_scale: PositiveFloat = 32
    mcm_margin: Annotated[float, Field(ge=0, lt=1)] = 0
    mcm_ema: Literal["nearest", "mean", "none"] = "none"
    mcm_balanced: bool = False

    def roi_head(self, classes: int) -> Node:
        head = super().roi_head(classes)
        if self.mcm:
            keys = ("width", "proxies", "scale", "margin", "ema", "balanced")
            metric = {key: getattr(self, f"mcm_{key}") for key in keys}
            head |= {"type": "MetricRoIHead", "metric": metric, "metric_weight": self.mcm_weight}
        return head

"""Rotated boxes in NumPy. `geometry` states the convention that all of raydet uses."""

from raydet.boxes.detections import Detections, all_upright
from raydet.boxes.geometry import (
    Floats,
    Ints,
    as_written,
    box_around,
    canonical,
    corners,
    from_polygon,
    from_xyxy,
    is_upright,
    to_xyxy,
    transform,
    upright,
)
from raydet.boxes.overlap import intersection, iou, nms

__all__ = [
    "Detections",
    "Floats",
    "Ints",
    "all_upright",
    "as_written",
    "box_around",
    "canonical",
    "corners",
    "from_polygon",
    "from_xyxy",
    "intersection",
    "iou",
    "is_upright",
    "nms",
    "to_xyxy",
    "transform",
    "upright",
]

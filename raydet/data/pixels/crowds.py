"""Hiding crowd regions from training, where they are neither object nor background."""

import cv2
import numpy as np
from numpy.typing import NDArray

from raydet.boxes import Detections, Floats, corners
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.resize import FILL


def without_crowds(image: Pixels, objects: Detections) -> tuple[Pixels, Detections]:
    """The image with its crowds painted as padding, but for any labelled objects in them; and those objects.

    Not every library's loss can ignore a region, but none can learn from pixels that it is never shown.
    """
    if not objects.crowd.any():
        return image, objects
    single = objects[~objects.crowd]
    hidden = _covered(objects.boxes[objects.crowd], image) & ~_covered(single.boxes, image)
    return np.where(hidden[..., None], np.uint8(FILL), image), single


def _covered(boxes: Floats, image: Pixels) -> NDArray[np.bool_]:
    mask = np.zeros(image.shape[:2], dtype=np.uint8)
    for outline in (corners(boxes) - 0.5).round().astype(np.int32):  # OpenCV counts from a pixel's centre
        cv2.fillConvexPoly(mask, outline, 1)
    return mask.astype(bool)

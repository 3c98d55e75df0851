"""The size at which a detector sees an image: the same in training, validation and serving."""

from collections.abc import Sequence

import cv2
import numpy as np
from pydantic import PositiveFloat, PositiveInt

from raydet.boxes import Floats
from raydet.config import Section
from raydet.data.pixels.images import Pixels

FILL = 114  # the grey of every pixel that is not from an image
STRIDE = 32
MIN_SIDE = 96  # below this the coarsest maps are one pixel wide, where PyTorch's bf16 gradients are wrong


class Resize(Section):
    zoom: PositiveFloat = 1.0
    max_side: PositiveInt = 1024

    def times(self, factor: float) -> "Resize":
        """The resize whose images are `factor` times as large."""
        return Resize(zoom=self.zoom * factor, max_side=max(round(self.max_side * factor), 1))

    def apply(self, image: Pixels) -> tuple[Pixels, Floats]:
        """The image scaled by `zoom`, or less to fit `max_side`, and the matrix that moves boxes to it."""
        height, width = image.shape[:2]
        factor = min(self.zoom, self.max_side / max(height, width))
        size = max(round(width * factor), 1), max(round(height * factor), 1)
        if size != (width, height):
            method = cv2.INTER_AREA if factor < 1 else cv2.INTER_LINEAR
            image = np.asarray(cv2.resize(image, size, interpolation=method), dtype=np.uint8)
        return image, np.array([[size[0] / width, 0, 0], [0, size[1] / height, 0]])


def stack(images: Sequence[Pixels]) -> Pixels:
    """(B, H, W, 3), padded right and below to a multiple of the networks' stride, so that boxes stay put."""
    largest = np.max([(MIN_SIDE, MIN_SIDE), *(image.shape[:2] for image in images)], axis=0)
    height, width = -(-largest // STRIDE) * STRIDE
    batch = np.empty((len(images), height, width, 3), dtype=np.uint8)
    for slot, image in zip(batch, images, strict=True):
        rows, columns = image.shape[:2]
        slot[:rows, :columns], slot[rows:], slot[:rows, columns:] = image, FILL, FILL
    return batch

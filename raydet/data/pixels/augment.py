"""Training views. One matrix moves both an image and its boxes, so the two cannot drift apart."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from raydet.boxes import Detections, Floats, canonical, corners, from_xyxy, intersection
from raydet.config import AugmentConfig
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.resize import FILL

Labelled = tuple[Pixels, Detections]

MIN_VISIBLE = 0.25  # of an object's area, or of the view's if that is smaller
MIN_SIDE = 1.0  # pixels; box regression takes the logarithm of a side


def augment(
    first: Labelled,
    another: Callable[[], Labelled],
    config: AugmentConfig,
    oriented: bool,
    rng: np.random.Generator,
) -> Labelled:
    """A random view of `first`, or a mosaic of it and three draws from `another`."""
    height, width = (config.crop, config.crop) if config.crop else first[0].shape[:2]
    if min(width, height) < 8 or rng.random() >= config.mosaic:
        return _view(first, (width, height), config, oriented, rng, cropped=config.crop is not None)
    x, y = (rng.uniform(0.3, 0.7, 2) * (width, height)).astype(int).tolist()
    windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    canvas, objects = np.empty((height, width, 3), dtype=np.uint8), []
    for source, (left, top, right, bottom) in zip(
        [first, another(), another(), another()], windows, strict=True
    ):
        piece, found = _view(source, (right - left, bottom - top), config, oriented, rng, cropped=True)
        canvas[top:bottom, left:right] = piece
        objects.append(found.transform(np.array([[1.0, 0, left], [0, 1, top]])))
    return canvas, Detections.concatenate(objects)


def _view(
    source: Labelled,
    size: tuple[int, int],
    config: AugmentConfig,
    oriented: bool,
    rng: np.random.Generator,
    cropped: bool,
) -> Labelled:
    image, objects = source
    angle = np.radians(rng.uniform(-config.rotation, config.rotation)) if oriented else 0.0
    mirror = np.where(rng.random(2) < (config.flip, config.flip_vertical), -1, 1)
    scale = config.scale ** rng.uniform(-1, 1)
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * mirror

    # The centre of the view roams only as far as keeps the view on the image.
    half_image, half_view = np.array(image.shape[1::-1]) / 2, np.array(size) / 2 / scale
    room = np.abs(half_image - half_view)
    if cropped and len(objects) and rng.random() < config.near_objects:
        target = rng.choice(objects.boxes)[:2] + rng.uniform(-0.8, 0.8, 2) * half_view
        centre = np.clip(target, half_image - room, half_image + room)
    else:
        centre = half_image + rng.uniform(-1, 1, 2) * room
    matrix = np.column_stack([linear, np.array(size) / 2 - linear @ centre])

    gain, shift = rng.uniform(-config.brightness, config.brightness, 2)
    levels = np.clip((np.arange(256) - 128) * (1 + gain) + 128 * (1 + shift), 0, 255).round().astype(np.uint8)
    return warp(np.asarray(cv2.LUT(image, levels), dtype=np.uint8), matrix, size), visible(
        objects.transform(matrix), size
    )


def warp(image: Pixels, matrix: Floats, size: tuple[int, int]) -> Pixels:
    """The image moved by a (2, 3) matrix in box coordinates, on a canvas of (width, height)."""
    on_centres = matrix.copy()  # OpenCV counts from the first pixel's centre, boxes from its corner
    on_centres[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5
    return np.asarray(cv2.warpAffine(image, on_centres, size, borderValue=(FILL,) * 3), dtype=np.uint8)


def visible(objects: Detections, size: tuple[int, int]) -> Detections:
    """The objects that show on a canvas of (width, height), each trimmed to the part that shows."""
    shown = intersection(objects.boxes, from_xyxy([0, 0, *size]))[:, 0]
    area = objects.boxes[:, 2] * objects.boxes[:, 3]
    keep = shown > MIN_VISIBLE * np.minimum(area, size[0] * size[1])
    boxes = objects.boxes.copy()
    for row in np.flatnonzero(keep & (shown < area * (1 - 1e-9))):
        boxes[row] = _trim(boxes[row], size)
    boxes[:, 2:4] = np.maximum(boxes[:, 2:4], MIN_SIDE)
    return replace(objects, boxes=canonical(boxes))[keep]


def _trim(box: Floats, size: tuple[int, int]) -> Floats:
    """The smallest box at the same angle around the part of `box` that is on the canvas."""
    outline = list(corners(box[None])[0])
    for axis, sign, limit in ((0, -1, 0), (0, 1, size[0]), (1, -1, 0), (1, 1, size[1])):
        edges, outline = zip(outline, outline[1:] + outline[:1], strict=True), []
        for start, end in edges:
            before, after = sign * (start[axis] - limit), sign * (end[axis] - limit)
            if before <= 0:
                outline.append(start)
            if before * after < 0:
                outline.append(start + (end - start) * before / (before - after))
    axes = np.array([[np.cos(box[4]), np.sin(box[4])], [-np.sin(box[4]), np.cos(box[4])]])
    local = np.array(outline) @ axes.T
    low, high = local.min(axis=0), local.max(axis=0)
    return np.array([*((low + high) / 2 @ axes), *(high - low), box[4]])

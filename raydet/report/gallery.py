"""The worst misses and false alarms, each cut from its image."""

import base64
import io
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from raydet.boxes import Detections, Floats, corners, iou, to_xyxy
from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.images import read_image
from raydet.errors import UserError
from raydet.metrics.mistakes import mistakes
from raydet.metrics.stack import Stack

log = logging.getLogger(__name__)

TILES, PIXELS = 12, 192
CONTEXT, LEAST_SIDE = 1.8, 72  # around the box: in its sizes, and in pixels


@dataclass(frozen=True)
class Tile:
    image: str
    name: str  # of the class
    note: str
    picture: str | None  # a data address; None where the labels came without images
    box: str  # these are SVG points, in a tile of side `PIXELS`
    objects: list[str]
    detections: list[str]


def galleries(
    dataset: Dataset, found: Sequence[Detections], kept: Sequence[Detections]
) -> tuple[list[Tile], list[Tile]]:
    """The misses that the detector came least near to, the largest first; and the surest false alarms."""
    missed, false = mistakes(dataset.truth, kept)
    nearest = np.array([_best_score(missed, i, found) for i in range(len(missed.boxes))])
    order = np.lexsort((-missed.boxes.boxes[:, 2:4].prod(axis=1), nearest))
    misses = [
        _tile(
            dataset,
            kept,
            missed,
            i,
            f"best score {nearest[i]:.2f}" if np.isfinite(nearest[i]) else "no box fits it",
        )
        for i in _spread(missed, order.tolist())
    ]
    alarms = []
    for i in _spread(false, np.argsort(-false.boxes.scores, kind="stable").tolist()):
        objects = dataset.samples[false.images[i]].objects
        own = objects[(objects.labels == false.boxes.labels[i]) & ~objects.crowd]
        overlap = iou(false.boxes.boxes[[i]], own.boxes).max(initial=0)
        alarms.append(_tile(dataset, kept, false, i, f"score {false.boxes.scores[i]:.2f}, IoU {overlap:.2f}"))
    return misses, alarms


def _best_score(missed: Stack, i: int, found: Sequence[Detections]) -> float:
    """Of the boxes, at any score, that would have found this object."""
    boxes = found[missed.images[i]]
    close = iou(missed.boxes.boxes[[i]], boxes.boxes)[0] >= 0.5
    return float(boxes.scores[close & (boxes.labels == missed.boxes.labels[i])].max(initial=-np.inf))


def _spread(boxes: Stack, order: list[int]) -> list[int]:
    """Every image's worst comes before any second worst, so that one bad image cannot fill the page."""
    seen: Counter[int] = Counter()
    rank = {}
    for i in order:
        rank[i] = seen[boxes.images[i]]
        seen[boxes.images[i]] += 1
    return sorted(order, key=rank.__getitem__)[:TILES]


def _tile(dataset: Dataset, kept: Sequence[Detections], boxes: Stack, i: int, note: str) -> Tile:
    sample, box = dataset.samples[boxes.images[i]], boxes.boxes.boxes[[i]]
    hull = to_xyxy(box)[0]
    side = round(max(CONTEXT * (hull[2:] - hull[:2]).max(), LEAST_SIDE))
    origin = (box[0, :2] - side / 2).round()

    def outlines(some: Floats) -> list[str]:
        shapes = (corners(some) - origin) * PIXELS / side
        inside = (shapes.max(axis=1) > 0).all(axis=1) & (shapes.min(axis=1) < PIXELS).all(axis=1)
        return [" ".join(f"{x:.1f},{y:.1f}" for x, y in shape) for shape in shapes[inside]]

    return Tile(
        sample.name,
        dataset.classes[boxes.boxes.labels[i]],
        note,
        _picture(sample, origin, side),
        outlines(box)[0],
        outlines(sample.objects.boxes[~sample.objects.crowd]),
        outlines(kept[boxes.images[i]].boxes),
    )


def _picture(sample: Sample, origin: Floats, side: int) -> str | None:
    if sample.path is None:
        return None
    try:
        image = Image.fromarray(read_image(sample.path))
    except UserError as error:  # the scores do not depend on it
        log.warning("The report shows no picture of %s", error)
        return None
    extent = (*origin, *(origin + side))
    file = io.BytesIO()
    crop = image.transform(
        (2 * PIXELS, 2 * PIXELS), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
    )
    crop.save(file, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()

"""The worst misses and false alarms, each cut from its image."""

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
from raydet.pages import data_url

log = logging.getLogger(__name__)

TILES, PIXELS = 12, 192
CONTEXT, LEAST_SIDE = 1.8, 72  # around the box: in its sizes, and in pixels


@dataclass(frozen=True)
class Tile:
    image: str
    name: str  # of the class
    note: str
    picture: str | None  # a data address; None where the labels came without images
    outlines: list[tuple[str, str]]  # each one's CSS classes, and its SVG points in a tile of side `PIXELS`


def galleries(
    dataset: Dataset, found: Sequence[Detections], kept: Sequence[Detections]
) -> tuple[list[Tile], list[Tile]]:
    """The misses that the detector came least near to, the largest first; and the surest false alarms."""
    missed, false = mistakes(dataset.truth, kept)
    nearest = np.array([_best_score(missed, i, found) for i in range(len(missed.boxes))])
    order = np.lexsort((-missed.boxes.boxes[:, 2:4].prod(axis=1), nearest))
    misses, none = [], Detections.of()
    for i in _spread(missed, order.tolist()):
        image, label = missed.images[i], missed.boxes[i : i + 1]
        note = f"best score {nearest[i]:.2f}" if np.isfinite(nearest[i]) else "no box fits it"
        misses.append(
            tile(dataset.samples[image], label, none, kept[image], dataset.classes[label.labels[0]], note)
        )
    alarms = []
    for i in _spread(false, np.argsort(-false.boxes.scores, kind="stable").tolist()):
        objects = dataset.samples[false.images[i]].objects
        own = objects[(objects.labels == false.boxes.labels[i]) & ~objects.crowd]
        overlap = iou(false.boxes.boxes[[i]], own.boxes).max(initial=0)
        image, box = false.images[i], false.boxes[i : i + 1]
        note = f"score {box.scores[0]:.2f}, IoU {overlap:.2f}"
        alarms.append(
            tile(dataset.samples[image], none, box, kept[image], dataset.classes[box.labels[0]], note)
        )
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


def tile(sample: Sample, label: Detections, box: Detections, kept: Detections, name: str, note: str) -> Tile:
    """A crop around the `label` and the `box` in question, or the whole image if both are empty."""
    hulls = to_xyxy(np.vstack([label.boxes, box.boxes]))
    if len(hulls):
        start, end = hulls[:, :2].min(axis=0), hulls[:, 2:].max(axis=0)
        side = round(max(CONTEXT * (end - start).max(), LEAST_SIDE))
    else:
        start, end = np.zeros(2), np.array(sample.size)
        side = end.max()
    origin, outlines = ((start + end - side) / 2).round(), []
    objects = sample.objects[~sample.objects.crowd]
    for style, some in (
        ("object", objects),
        ("detection", kept),
        ("object focus", label),
        ("detection focus", box),
    ):
        shapes = (corners(some.boxes) - origin) * PIXELS / side
        inside = (shapes.max(axis=1) > 0).all(axis=1) & (shapes.min(axis=1) < PIXELS).all(axis=1)
        outlines += [(style, " ".join(f"{x:.1f},{y:.1f}" for x, y in shape)) for shape in shapes[inside]]
    return Tile(sample.name, name, note, _picture(sample, origin, side), outlines)


def _picture(sample: Sample, origin: Floats, side: int) -> str | None:
    if sample.path is None:
        return None
    try:
        image = Image.fromarray(read_image(sample.path))
    except UserError as error:  # the scores do not depend on it
        log.warning("The page shows no picture of %s", error)
        return None
    extent = (*origin, *(origin + side))
    file = io.BytesIO()
    crop = image.transform(
        (2 * PIXELS, 2 * PIXELS), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
    )
    crop.save(file, "JPEG", quality=75)
    return data_url(file.getvalue())

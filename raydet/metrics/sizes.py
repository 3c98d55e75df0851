"""AP by the size of the objects, in COCO's three ranges of area."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raydet.boxes import Detections, Ints
from raydet.metrics.curve import Curve
from raydet.metrics.matching import ROUNDING, match, object_counts

SIZES = ("small", "medium", "large")
AREAS = (32**2, 96**2)  # in square pixels, between the sizes


def size_of(boxes: Detections) -> Ints:
    return np.searchsorted(AREAS, boxes.boxes[:, 2] * boxes.boxes[:, 3], side="right")


def map50_by_size(truth: Sequence[Detections], found: Sequence[Detections]) -> dict[str, float | None]:
    """Objects and false boxes of other sizes count for nothing. None without objects."""
    objects, matches = Detections.concatenate(truth), match(truth, found)
    close = matches.overlaps >= 0.5 - ROUNDING  # such a box, true or a duplicate, takes its object's size
    sizes = size_of(Detections.concatenate(found))[matches.rows]
    sizes[close] = size_of(objects)[matches.objects[close]]
    result = {}
    for size, name in enumerate(SIZES):
        other = sizes != size
        within = replace(
            matches, overlaps=np.where(other, 1, matches.overlaps), difficult=matches.difficult | other
        )
        counts = object_counts(objects[size_of(objects) == size], 0)
        areas = [Curve.of(within.of_class(i), count, 0.5).area() for i, count in enumerate(counts) if count]
        result[name] = float(np.mean(areas)) if areas else None
    return result

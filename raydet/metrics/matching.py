"""Pascal VOC's matching of detections to objects.

A detection can only take the object of its class that it overlaps most. That choice does not depend on the
IoU threshold, so overlaps are computed once and serve every threshold.

A crowd is COCO's: a detection that is not true counts for nothing if the share of it that lies in a crowd of
its class reaches the threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from raydet.boxes import Detections, Floats, Ints
from raydet.boxes.overlap import frames, kernel, pair_intersection, pair_iou
from raydet.metrics.stack import Stack, order_by

Bools = NDArray[np.bool_]

TARGET_IOU = 0.1
ROUNDING = 1e-9  # whole-pixel boxes often overlap by exactly a threshold


@dataclass(frozen=True, eq=False)
class Matches:
    """Detections, by class and then best first, each with the object that it overlaps most."""

    labels: Ints
    scores: Floats
    overlaps: Floats  # the IoU with that object; 0 without one
    objects: Ints  # its index among the objects of all images; -1 without one
    difficult: Bools  # whether it is difficult
    crowded: Floats  # the greatest share of the detection that lies in one crowd
    rows: Ints  # the detection's own index among the detections of all images

    def of_class(self, label: int) -> Self:
        rows = slice(*np.searchsorted(self.labels, [label, label + 1]))
        return type(self)(
            self.labels[rows],
            self.scores[rows],
            self.overlaps[rows],
            self.objects[rows],
            self.difficult[rows],
            self.crowded[rows],
            self.rows[rows],
        )

    def outcomes(self, threshold: float) -> tuple[Bools, Bools]:
        """Which detections are true at an IoU threshold, and which count at all."""
        close = self.overlaps >= threshold - ROUNDING
        claims = np.flatnonzero(close & ~self.difficult)
        true = np.zeros(len(close), dtype=np.bool_)
        true[claims[np.unique(self.objects[claims], return_index=True)[1]]] = True
        return true, true | ~((close & self.difficult) | (self.crowded >= threshold - ROUNDING))

    def targets(self) -> tuple[Floats, Floats]:
        """Scores, and what calibrated ones would be: the IoU for a detection that is true at 0.1, else 0."""
        true, counted = self.outcomes(TARGET_IOU)
        return self.scores[counted], (self.overlaps * true)[counted]

    def row_targets(self, threshold: float = TARGET_IOU) -> Floats:
        """Each detection's IoU if it is true, else 0, in the order given. NaN where it counts for nothing."""
        true, counted = self.outcomes(threshold)
        targets = np.empty(len(true))
        targets[self.rows] = np.where(counted, self.overlaps * true, np.nan)
        return targets


def match(truth: Sequence[Detections], found: Sequence[Detections]) -> Matches:
    """Match each image's detections to its objects. Of equal scores, the closer box comes first."""
    if len(truth) != len(found):
        raise ValueError(f"{len(truth)} images are labelled, but {len(found)} are predicted.")
    return match_stacks(Stack.of(truth), Stack.of(found))


def match_stacks(truth: Stack, found: Stack) -> Matches:
    """`match`, for objects that are in the order of their images."""
    objects, boxes = truth.boxes, found.boxes
    starts = np.searchsorted(truth.images, np.arange(truth.count + 1))
    overlaps, nearest, crowded = _nearest(
        frames(boxes.boxes),
        boxes.labels,
        found.images,
        frames(objects.boxes),
        objects.labels,
        objects.crowd,
        starts,
    )
    difficult = np.append(objects.difficult, False)[nearest]
    order = order_by(boxes.labels, -boxes.scores, -overlaps)
    return Matches(
        boxes.labels[order],
        boxes.scores[order],
        overlaps[order],
        nearest[order],
        difficult[order],
        crowded[order],
        order,
    )


def object_counts(objects: Detections, classes: int) -> Ints:
    """How many of each class there are to find."""
    return np.bincount(objects.labels[~objects.difficult], minlength=classes)


@kernel
def _nearest(
    boxes: Floats,
    labels: Ints,
    images: Ints,
    objects: Floats,
    object_labels: Ints,
    crowd: Bools,
    starts: Ints,
) -> tuple[Floats, Ints, Floats]:
    overlaps, nearest, crowded = np.zeros(len(boxes)), np.full(len(boxes), -1), np.zeros(len(boxes))
    for i in range(len(boxes)):
        for j in range(starts[images[i]], starts[images[i] + 1]):
            if labels[i] != object_labels[j]:
                continue
            if not crowd[j]:
                overlap = pair_iou(boxes, i, objects, j, overlaps[i])
                if overlap > overlaps[i]:
                    overlaps[i], nearest[i] = overlap, j
            else:
                share = pair_intersection(boxes, i, objects, j, 0.0) / (4 * boxes[i, 2] * boxes[i, 3])
                if share > crowded[i]:
                    crowded[i] = share
    return overlaps, nearest, crowded

"""What a detector gets wrong at its operating thresholds."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from raydet.boxes import Detections, Ints, iou
from raydet.metrics.matching import ROUNDING, match_stacks, object_counts
from raydet.metrics.scores import Scores
from raydet.metrics.stack import Stack


class Alarms(BaseModel):
    """The false ones among the boxes that reach their thresholds."""

    per_image: float
    clean_images: int  # those without an object
    flagged: int  # of those, the ones with a box

    @classmethod
    def of(cls, truth: Sequence[Detections], kept: Sequence[Detections]) -> Self:
        flags = [bool(len(boxes)) for objects, boxes in zip(truth, kept, strict=True) if not len(objects)]
        false = len(mistakes(truth, kept)[1].boxes)
        return cls(per_image=false / len(truth), clean_images=len(flags), flagged=sum(flags))


def at_thresholds(found: Sequence[Detections], scores: Scores) -> list[Detections]:
    """The boxes that the precision and recall of `scores` count."""
    thresholds = np.array([one.threshold for one in scores.per_class.values()])
    return [boxes[boxes.scores >= thresholds[boxes.labels]] for boxes in found]


def mistakes(truth: Sequence[Detections], kept: Sequence[Detections]) -> tuple[Stack, Stack]:
    """The objects that are missed, and the detections that are false, at IoU 0.5."""
    objects, boxes = Stack.of(truth), Stack.of(kept)
    matches = match_stacks(objects, boxes)
    true, counted = matches.outcomes(0.5)
    missed = ~objects.boxes.difficult
    missed[matches.objects[true]] = False
    return objects[missed], boxes[matches.rows[counted & ~true]]


def confusion(truth: Sequence[Detections], kept: Sequence[Detections], classes: int) -> Ints:
    """Counts by true class (rows) and detected class (columns). The last of each is the background.

    The diagonal is the evaluator's true detections. A false one that covers a missed object of another class
    counts as a confusion of the two.
    """
    missed, false = mistakes(truth, kept)
    objects, counts = Detections.concatenate(truth), np.zeros((classes + 1, classes + 1), dtype=np.int64)
    for lost, alarms in zip(missed.split(), false.split(), strict=True):
        overlaps = iou(alarms.boxes, lost.boxes) * (alarms.labels[:, None] != lost.labels)
        taken_as = np.full(len(lost), classes)
        for label, row in zip(alarms.labels, overlaps, strict=True):
            row = row * (taken_as == classes)
            if row.max(initial=0) >= 0.5 - ROUNDING:
                taken_as[row.argmax()] = label
            else:
                counts[classes, label] += 1
        np.add.at(counts, (lost.labels, taken_as), 1)
    return counts + np.diag(object_counts(objects, classes + 1) - object_counts(missed.boxes, classes + 1))

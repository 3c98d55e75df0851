"""How the networks of a member's folds agree on boxes, in PyTorch or exported."""

from collections.abc import Sequence

import numpy as np

from raydet.boxes import Detections, nms
from raydet.detectors.architecture import CANDIDATES
from raydet.ensemble.pool import Pool
from raydet.ensemble.wbf import majority
from raydet.metrics.calibration import MIN_SCORE
from raydet.metrics.stack import Stack

ONE_OBJECT = 0.5  # the IoU from which two boxes are of one object, unless the member's own is higher


def vote(found: Sequence[Sequence[Detections]], iou: float) -> list[Detections]:
    """Each image's boxes, from each network's candidates for each image."""
    iou = max(iou, ONE_OBJECT)
    stacks = [Stack.of([_distinct(one, iou) for one in own]) for own in found]
    return [boxes[:CANDIDATES] for boxes in majority(Pool.of(stacks), iou).split()]


def _distinct(found: Detections, iou: float) -> Detections:
    found = found[(found.scores >= MIN_SCORE) & np.isfinite(found.boxes).all(axis=1)]
    return found[nms(found.boxes, found.scores, iou, found.labels, CANDIDATES)]

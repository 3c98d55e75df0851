"""Linear Soft-NMS (Bodla et al., ICCV 2017) on rotated boxes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from raydet.boxes import Detections, Floats
from raydet.boxes.overlap import frames, kernel, pair_iou
from raydet.config import Section
from raydet.metrics.calibration import MIN_SCORE


class SoftNms(Section):
    """Per class, the best box left multiplies by 1 - IoU the scores of those that overlap it by `iou`."""

    kind: Literal["soft-nms"] = "soft-nms"
    iou: float = Field(0.3, gt=0, le=1)

    def __call__(self, members: Sequence[Detections]) -> Detections:
        """One image's boxes from all members, with their decayed scores, best first."""
        found = Detections.concatenate(members)
        found = found[found.scores >= MIN_SCORE]
        # Geometry settles equal scores, so neither the order nor the names of the members do.
        found = found[np.lexsort((*found.boxes.T, -found.scores, found.labels))]
        rows, scores = frames(found.boxes), found.scores.copy()
        cuts = np.flatnonzero(np.diff(found.labels)) + 1
        for class_rows, class_scores in zip(np.split(rows, cuts), np.split(scores, cuts), strict=True):
            _decay(class_rows, class_scores, self.iou, MIN_SCORE)
        order = np.argsort(-scores, kind="stable")
        return replace(found, scores=scores)[order[scores[order] >= MIN_SCORE]]


@kernel
def _decay(rows: Floats, scores: Floats, threshold: float, floor: float) -> None:
    waiting, count, best = np.arange(len(rows)), len(rows), 0
    while count:
        leader, remaining = best, 0
        for k in range(count):
            i = waiting[k]
            if i == leader:
                continue
            overlap = pair_iou(rows, leader, rows, i)
            if overlap >= threshold:
                scores[i] *= 1 - overlap
            if scores[i] >= floor:
                if remaining == 0 or scores[i] > scores[best]:
                    best = i
                waiting[remaining] = i
                remaining += 1
        count = remaining

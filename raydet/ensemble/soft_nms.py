"""NMS and Soft-NMS (Bodla et al., ICCV 2017) on rotated boxes, with score voting (Oksuz et al., MoCaE)."""

from typing import Literal

import numpy as np
from pydantic import Field

from raydet.boxes import Floats, Ints
from raydet.boxes.overlap import kernel, pair_iou
from raydet.config import Section
from raydet.ensemble.pool import Pool, add_box
from raydet.metrics.calibration import MIN_SCORE
from raydet.metrics.stack import Stack

HARD, LINEAR, GAUSSIAN = range(3)
SIGMA = 0.5
VOTING_SIGMA = 0.04


class SoftNms(Section):
    """Per class, the best box left lowers the scores of those that overlap it by `iou` or more.

    It multiplies them by 1 - IoU (linear) or exp(-IoU^2 / 0.5) (gaussian). Hard NMS drops those above `iou`.
    """

    kind: Literal["soft-nms"] = "soft-nms"
    decay: Literal["hard", "linear", "gaussian"] = "linear"
    iou: float = Field(0.3, ge=0, le=1)
    voting: bool = False  # each kept box becomes the mean of those around it

    def __call__(self, pool: Pool) -> Stack:
        if (self.decay, self.iou) == ("hard", 1):  # nothing overlaps by more
            return pool.stack
        decay = {"hard": HARD, "linear": LINEAR, "gaussian": GAUSSIAN}[self.decay]
        scores = pool.scores.copy()
        _decay(pool.frames, scores, pool.starts, self.iou, decay, np.arange(len(scores)))
        kept = np.flatnonzero(scores >= MIN_SCORE)
        if self.voting:
            sums = np.zeros((len(scores), 6))
            _vote(pool.frames, pool.boxes, pool.scores, pool.starts, kept, sums)
            return pool.averaged(kept, sums).scored(scores[kept])
        return pool.stack[kept].scored(scores[kept])


@kernel
def _decay(rows: Floats, scores: Floats, starts: Ints, threshold: float, decay: int, waiting: Ints) -> None:
    """Lower `scores` in place. `waiting` lists all rows, and is used up."""
    for run in range(len(starts) - 1):
        first, end, best = starts[run], starts[run + 1], starts[run]
        while end > first:
            leader, remaining = best, first
            for k in range(first, end):
                i = waiting[k]
                if i == leader:
                    continue
                overlap = pair_iou(rows, leader, rows, i, threshold)
                if decay == HARD:
                    scores[i] *= overlap <= threshold
                elif overlap > 0 and overlap >= threshold:
                    scores[i] *= 1 - overlap if decay == LINEAR else np.exp(-(overlap**2) / SIGMA)
                if scores[i] >= MIN_SCORE:
                    if remaining == first or scores[i] > scores[best]:
                        best = i
                    waiting[remaining] = i
                    remaining += 1
            end = remaining


@kernel
def _vote(rows: Floats, boxes: Floats, scores: Floats, starts: Ints, kept: Ints, sums: Floats) -> None:
    run = 0
    for i in kept:
        while starts[run + 1] <= i:
            run += 1
        for j in range(starts[run], starts[run + 1]):
            overlap = 1.0 if i == j else pair_iou(rows, i, rows, j, 0.0)
            if overlap > 0:
                add_box(sums, boxes, i, j, scores[j] * np.exp(-((1 - overlap) ** 2) / VOTING_SIGMA))

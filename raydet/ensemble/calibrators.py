"""Maps from a member's score to the IoU that a box with that score can be expected to have."""

import logging
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from raydet.boxes import Floats
from raydet.config import Section
from raydet.errors import UserError

log = logging.getLogger(__name__)

MIN_DETECTIONS = 10
MIN_RISE = 0.01  # over the whole range of scores: too little to matter, but it keeps the ranking


class Uncalibrated(Section):
    kind: Literal["none"] = "none"

    @classmethod
    def fit(cls, scores: Floats, targets: Floats, member: str) -> Self:
        if ((scores < 0) | (scores > 1)).any():
            raise UserError(
                f"{member}: scores outside 0 to 1 cannot be fused raw. Use the linear calibrator."
            )
        return cls()

    def __call__(self, scores: Floats) -> Floats:
        return _clip(scores)


class Linear(Section):
    kind: Literal["linear"] = "linear"
    slope: float = Field(gt=0)
    intercept: float

    @classmethod
    def fit(cls, scores: Floats, targets: Floats, member: str) -> Self:
        """Least squares, under a slope that stays positive."""
        low, high = scores.min(initial=0), scores.max(initial=1)
        if len(scores) < MIN_DETECTIONS:
            log.warning(
                "%s: %d detections are too few to calibrate. Its scores stay raw.", member, len(scores)
            )
            return cls(slope=1 / (high - low), intercept=(0 - low) / (high - low))
        centred = scores - scores.mean()
        slope = np.mean(centred * targets) / centred.var() if np.ptp(scores) else 0
        if slope < MIN_RISE / (high - low):
            slope = MIN_RISE / (high - low)
            message = (
                "%s: its higher scores are no better than its lower ones. All become about %.3f, in order."
            )
            log.warning(message, member, targets.mean())
        return cls(slope=slope, intercept=targets.mean() - slope * scores.mean())

    def __call__(self, scores: Floats) -> Floats:
        return _clip(self.slope * scores + self.intercept)


def _clip(scores: Floats) -> Floats:
    """Into [0, 1]. Scores above 1 land just below it, in order, as a tie among the best boxes costs AP."""
    return np.where(scores > 1, 1 - 1e-9 / np.maximum(scores, 1), np.maximum(scores, 0))


Calibrator = Annotated[Uncalibrated | Linear, Field(discriminator="kind")]
CALIBRATORS: dict[str, type[Uncalibrated | Linear]] = {"none": Uncalibrated, "linear": Linear}

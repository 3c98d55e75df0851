"""Maps from a score to the IoU that a box with that score can be expected to have. All keep the ranking."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from raydet.boxes import Detections, Floats
from raydet.config import Fraction, Section
from raydet.ensemble.logistic import fit_logistic, logit, sigmoid

MIN_DETECTIONS = 10
MIN_CLASS_HITS = 30  # a class with fewer matched detections uses the shared calibrator
MIN_RISE = 0.01  # over the whole range of scores: too little to matter, but it keeps the ranking
TIE_BREAK = 1e-6


class Uncalibrated(Section):
    kind: Literal["none"] = "none"

    @classmethod
    def fit(cls, scores: Floats, targets: Floats) -> Self:
        return cls()

    def __call__(self, scores: Floats) -> Floats:
        return clip(scores)


class Linear(Section):
    kind: Literal["linear"] = "linear"
    slope: float = Field(gt=0)
    intercept: float

    @classmethod
    def fit(cls, scores: Floats, targets: Floats) -> Self:
        """Least squares, under a slope that stays positive."""
        centred = scores - scores.mean()
        slope = np.mean(centred * targets) / centred.var() if np.ptp(scores) else 0
        slope = max(slope, MIN_RISE * cls.rescaling(scores).slope)
        return cls(slope=slope, intercept=targets.mean() - slope * scores.mean())

    @classmethod
    def rescaling(cls, scores: Floats) -> Self:
        """Into [0, 1], with no change to scores that are there already."""
        low, high = scores.min(initial=0), scores.max(initial=1)
        return cls(slope=1 / (high - low), intercept=(0 - low) / (high - low))

    def __call__(self, scores: Floats) -> Floats:
        return clip(self.slope * scores + self.intercept)


class Platt(Section):
    """A sigmoid of the scores' log-odds, or of the scores themselves if they are not probabilities."""

    kind: Literal["platt"] = "platt"
    log_odds: bool
    slope: float = Field(gt=0)
    intercept: float

    @classmethod
    def fit(cls, scores: Floats, targets: Floats) -> Self:
        log_odds = are_fractions(scores)
        values = logit(scores, TIE_BREAK) if log_odds else scores
        slope, intercept = fit_logistic(values[:, None], targets, ridge=1e-2)
        if slope < (least := MIN_RISE / (np.ptp(values) or 1)):
            slope, intercept = least, logit(targets.mean(), TIE_BREAK) - least * values.mean()
        return cls(log_odds=log_odds, slope=slope, intercept=intercept)

    def __call__(self, scores: Floats) -> Floats:
        values = logit(clip(scores), TIE_BREAK) if self.log_odds else scores
        return _untied(sigmoid(self.slope * values + self.intercept), values)


class Isotonic(Section):
    """Straight lines between the centres of isotonic regression's steps, as flat steps would tie."""

    kind: Literal["isotonic"] = "isotonic"
    scores: tuple[float, ...] = Field(min_length=1)
    targets: tuple[Fraction, ...]

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if len(self.scores) != len(self.targets) or (np.diff([self.scores, self.targets]) < 0).any():
            raise ValueError("scores and targets must rise, and be equally many")
        return self

    @classmethod
    def fit(cls, scores: Floats, targets: Floats) -> Self:
        from scipy.optimize import isotonic_regression  # slow to load, and applying does not need it

        levels, index, counts = np.unique(scores, return_inverse=True, return_counts=True)
        steps = isotonic_regression(np.bincount(index, targets) / counts, weights=counts)
        starts = steps.blocks[:-1]
        centres = np.maximum.accumulate(np.add.reduceat(levels * counts, starts) / steps.weights)
        return cls(scores=centres.tolist(), targets=steps.x[starts].clip(0, 1).tolist())

    def __call__(self, scores: Floats) -> Floats:
        span = self.scores[-1] - self.scores[0] or 1
        return _untied(np.interp(scores, self.scores, self.targets), (scores - self.scores[0]) / span)


Calibrator = Annotated[Uncalibrated | Linear | Platt | Isotonic, Field(discriminator="kind")]
CALIBRATORS: dict[str, type[Uncalibrated | Linear | Platt | Isotonic]] = {
    "none": Uncalibrated,
    "linear": Linear,
    "platt": Platt,
    "isotonic": Isotonic,
}


class Calibration(Section):
    """One detector's calibrators: one for all classes, and those that some classes have to themselves."""

    shared: Calibrator = Uncalibrated()
    per_class: dict[str, Calibrator] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _shared_alone(cls, value: Any) -> Any:
        return {"shared": value} if isinstance(value, dict) and "kind" in value else value

    @classmethod
    def fit(cls, kind: str, found: Detections, targets: Floats, classes: Sequence[str] = ()) -> Self:
        """Those of `classes` with enough hits get their own. Boxes whose target is NaN are left out."""
        counted = ~np.isnan(targets)
        scores, labels, targets = found.scores[counted], found.labels[counted], targets[counted]
        if kind == "none":
            return cls()
        if len(scores) < MIN_DETECTIONS:
            return cls(shared=Linear.rescaling(found.scores))
        fit = CALIBRATORS[kind].fit
        own = {
            name: fit(scores[labels == label], targets[labels == label])
            for label, name in enumerate(classes)
            if np.count_nonzero(targets[labels == label]) >= MIN_CLASS_HITS
        }
        return cls(shared=fit(scores, targets), per_class=own)

    def __call__(self, found: Detections, classes: Sequence[str]) -> Floats:
        scores = self.shared(found.scores)
        for label in np.unique(found.labels) if self.per_class else ():
            if calibrator := self.per_class.get(classes[label]):
                rows = found.labels == label
                scores[rows] = calibrator(found.scores[rows])
        return scores


def are_fractions(scores: Floats) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def clip(scores: Floats) -> Floats:
    """Into [0, 1]. Scores above 1 land just below it, in order, as a tie among the best boxes costs AP."""
    return np.where(scores > 1, 1 - 1e-9 / np.maximum(scores, 1), np.maximum(scores, 0))


def _untied(calibrated: Floats, raw: Floats) -> Floats:
    return (1 - TIE_BREAK) * calibrated + TIE_BREAK * (0.5 + np.arctan(raw) / np.pi)

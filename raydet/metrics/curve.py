"""The precision-recall curve, and the figures read from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raydet.boxes import Floats
from raydet.metrics.matching import Matches


@dataclass(frozen=True, eq=False)
class Curve:
    """A point per distinct score, best first. Equal scores are one point, so the order of images is moot."""

    scores: Floats
    precision: Floats
    recall: Floats

    @classmethod
    def of(cls, matches: Matches, objects: int, iou: float) -> Self:
        true, counted = matches.outcomes(iou)
        # Sorted already, unless classes are pooled.
        order = np.argsort(-matches.scores[counted], kind="stable")
        scores, hits = matches.scores[counted][order], np.cumsum(true[counted][order])
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))
        return cls(scores[ends], hits[ends] / (ends + 1), hits[ends] / max(objects, 1))

    @property
    def envelope(self) -> Floats:
        """The best precision at each recall or a higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def f1(self) -> Floats:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-300)

    def area(self) -> float:
        return float(np.sum(np.diff(self.recall, prepend=0) * self.envelope))

    def eleven_point(self) -> float:
        return float(np.append(self.envelope, 0)[np.searchsorted(self.recall, np.arange(11) / 10)].mean())

    def at(self, threshold: float) -> tuple[float, float, float]:
        """Precision, recall and F1 of the detections that score at least `threshold`."""
        last = np.count_nonzero(self.scores >= threshold) - 1
        if last < 0:
            return 0.0, 0.0, 0.0
        return float(self.precision[last]), float(self.recall[last]), float(self.f1[last])

    def best_threshold(self) -> float | None:
        """The threshold of best F1, or None if nothing is true. It lies midway to the next score, or to 0."""
        if not self.recall.any():
            return None
        best = int(self.f1.argmax())
        below = self.scores[best + 1] if best + 1 < len(self.scores) else min(self.scores[best], 0)
        return float((self.scores[best] + below) / 2)

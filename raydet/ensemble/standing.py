"""How a finished fusion does on val, exactly as it would be shipped."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raydet.config import EnsembleConfig
from raydet.ensemble.fitting import Fitter
from raydet.ensemble.fusion import Fusion
from raydet.metrics.curve import Curve
from raydet.metrics.scores import IOUS

CLEARLY = 0.02


@dataclass(frozen=True)
class Standing:
    map50: float
    merit: float  # as a trial's
    operating: float  # at its thresholds: F1 or, under a budget of false alarms, recall

    @classmethod
    def of(cls, fitter: Fitter, fusion: Fusion, config: EnsembleConfig) -> Self:
        fused = fusion.recalibrate(fitter.merged(fusion))
        areas, matches = fitter.areas(fused, IOUS), fitter.match(fused)
        points = [
            Curve.of(matches.of_class(label), count, 0.5).at(fusion.thresholds[name])
            for label, (name, count) in enumerate(zip(fusion.classes, fitter.counts, strict=True))
            if count
        ]
        _, recall, f1 = np.mean(points, axis=0)
        map50 = areas[:, 0].mean()
        return cls(map50, (map50 + areas.mean()) / 2, f1 if config.false_alarms is None else recall)

    def trails(self, other: Self) -> bool:
        """Whether it is clearly worse, in AP or at its thresholds."""
        return self.map50 < other.map50 - CLEARLY or self.operating < other.operating - CLEARLY

"""How a finished fusion does on val, exactly as it would be shipped."""

from dataclasses import dataclass
from typing import Self

from raydet.config import EnsembleConfig
from raydet.ensemble.folds import Fitter
from raydet.ensemble.fusion import Fusion
from raydet.metrics import evaluate

CLEARLY = 0.02


@dataclass(frozen=True)
class Standing:
    map50: float
    merit: float  # as a trial's
    operating: float  # at its thresholds: F1 or, under a budget of false alarms, recall

    @classmethod
    def of(cls, fitter: Fitter, fusion: Fusion, config: EnsembleConfig) -> Self:
        fused = fusion.recalibrate(fitter.merged(fusion)).split()
        scores = evaluate(fitter.dataset.truth, fused, fusion.classes, fusion.thresholds)
        operating = scores.f1 if config.false_alarms is None else scores.recall
        return cls(scores.map50, (scores.map50 + scores.map50_95) / 2, operating)

    def trails(self, other: Self) -> bool:
        """Whether it is clearly worse, in AP or at its thresholds."""
        return self.map50 < other.map50 - CLEARLY or self.operating < other.operating - CLEARLY

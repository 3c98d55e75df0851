"""A trial's score, from its member's val predictions."""

from dataclasses import dataclass
from pathlib import Path

from raydet.boxes import Detections
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset
from raydet.data.io.predictions import read_predictions
from raydet.ensemble import cross_validated, fit_fusion
from raydet.metrics import evaluate


@dataclass(frozen=True)
class Objective:
    """The member's mAP50 or, given `partners`, the cross-validated mAP50 of the ensemble that it joins."""

    member: str
    val: Dataset
    partners: dict[str, list[Detections]]

    def __str__(self) -> str:
        return "ensemble's val mAP50" if self.partners else "val mAP50"

    def __call__(self, predictions: Path, ensemble: EnsembleConfig) -> float:
        return self.of_boxes(read_predictions(predictions, self.val), ensemble)

    def of_boxes(self, boxes: list[Detections], ensemble: EnsembleConfig) -> float:
        if self.partners:
            found = self.partners | {self.member: boxes}
            boxes = cross_validated(self.val, found, fit_fusion(self.val, found, ensemble))
        return evaluate(self.val.truth, boxes, self.val.classes).map50

"""A trial's score, from its member's val predictions and those of any partners."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from raydet.boxes import Detections
from raydet.config import DataConfig, EnsembleConfig
from raydet.data.dataset import Dataset
from raydet.data.faults import listing
from raydet.data.io.legend import Legend
from raydet.data.io.paired import Paired
from raydet.data.io.predictions import align, load_predictions, read_predictions, rename_classes
from raydet.ensemble import cross_validated, fit_fusion
from raydet.errors import UserError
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


def read_partners(
    files: Mapping[str, Path], dataset: Dataset, source: Path, config: DataConfig
) -> dict[str, list[Detections]]:
    """Each one's boxes for each val image. One with another val may have trained on this one's images."""
    splits = {sample.name: sample.split for sample in dataset.samples}
    members = {}
    for name, path in files.items():
        saved = load_predictions(path, Legend(samples=dataset.samples))
        saved = rename_classes(saved, dataset.classes, config.rename, config.ignore)
        members[name] = align(saved, splits, dataset.classes)
        if strays := [image for image in members[name] if splits[image] != "val"]:
            raise UserError(
                f"tune.partners.{name}: {path} has images that are not in this sweep's val split: "
                f"{listing(strays, 3)}. Give the val predictions of a run with the same data and splits."
            )
    return Paired(source, dataset, members).select(["val"])[1]

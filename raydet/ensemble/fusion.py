"""A fitted ensemble: a calibrator per member, a way to merge their boxes, and a threshold per class."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from raydet.boxes import Detections
from raydet.config import EnsembleConfig, Section
from raydet.data.dataset import Dataset
from raydet.data.faults import listing
from raydet.ensemble.calibrators import CALIBRATORS, Calibrator
from raydet.ensemble.soft_nms import SoftNms
from raydet.errors import UserError
from raydet.metrics import best_thresholds, match


class Fusion(Section):
    """The content of a fusion file. The labels of all boxes, in and out, index `classes`."""

    format_version: Literal[1] = 1
    classes: tuple[str, ...]
    oriented: bool
    members: dict[str, Calibrator] = Field(min_length=1)
    method: SoftNms
    thresholds: dict[str, float]

    @model_validator(mode="after")
    def _a_threshold_per_class(self) -> Self:
        if sorted(self.thresholds) != sorted(self.classes):
            raise ValueError("thresholds must name each of the classes once")
        return self

    def check_members(self, names: Collection[str]) -> None:
        if set(names) != set(self.members):
            raise UserError(
                f"The fusion's members are {listing(self.members)}, not {listing(names)}. Give those."
            )

    def apply(self, found: Mapping[str, Detections]) -> Detections:
        """Fuse one image's raw boxes from each member. Best first, with scores down to 0.001."""
        self.check_members(found)
        calibrated = [
            replace(found[name], scores=calibrator(found[name].scores))
            for name, calibrator in self.members.items()
        ]
        return self.method(calibrated if self.oriented else [boxes.upright() for boxes in calibrated])

    def apply_all(self, found: Mapping[str, Sequence[Detections]]) -> list[Detections]:
        """`apply` for each of several images."""
        return [
            self.apply(dict(zip(found, image, strict=True))) for image in zip(*found.values(), strict=True)
        ]

    def operating(self, found: Detections, min_score: float | None = None) -> Detections:
        """The fused boxes that reach their class's threshold, or `min_score` if it is given."""
        thresholds = np.array([self.thresholds[name] for name in self.classes])
        return found[found.scores >= (thresholds[found.labels] if min_score is None else min_score)]


def fit_fusion(dataset: Dataset, found: Mapping[str, Sequence[Detections]], config: EnsembleConfig) -> Fusion:
    """Fit on each member's boxes for `dataset.samples`, which no member should have been trained on."""
    truth = [sample.objects for sample in dataset.samples]
    members = {}
    for name in sorted(found):
        boxes = found[name] if dataset.oriented else [image.upright() for image in found[name]]
        members[name] = CALIBRATORS[config.calibrator].fit(*match(truth, boxes).targets(), name)
    fusion = Fusion(
        classes=dataset.classes,
        oriented=dataset.oriented,
        members=members,
        method=SoftNms(iou=config.iou),
        thresholds=dict.fromkeys(dataset.classes, 0.0),
    )
    thresholds = best_thresholds(truth, fusion.apply_all(found), dataset.classes)
    return fusion.model_copy(update={"thresholds": thresholds})

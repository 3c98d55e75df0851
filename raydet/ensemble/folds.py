"""Fitting a recipe on val, or on all its folds but one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from raydet.boxes import Detections, Floats
from raydet.data.dataset import Dataset
from raydet.ensemble.calibrators import Calibration
from raydet.ensemble.fusion import Fusion, stacked
from raydet.ensemble.learned import Learned
from raydet.ensemble.soft_nms import SoftNms
from raydet.ensemble.spec import Candidate, FusionSpec, Selection
from raydet.ensemble.wbf import Wbf
from raydet.metrics.blocks import Blocks
from raydet.metrics.curve import Curve
from raydet.metrics.matching import Bools, Matches, match_stacks, object_counts
from raydet.metrics.scores import IOUS
from raydet.metrics.stack import Stack
from raydet.views import split_key


class Fitter:
    """Val's labels and the members' boxes, matched once for all the fits that follow."""

    def __init__(
        self,
        dataset: Dataset,
        found: Mapping[str, Sequence[Detections]],
        weights: Mapping[str, float] = {},
        floors: Mapping[str, float] = {},
    ) -> None:
        self.dataset, self.floors, self._given = dataset, floors, found
        # A view has its member's weight, unless it is given its own.
        self.weights = {
            key: weight for key in found if (weight := weights.get(key) or weights.get(split_key(key)[0]))
        }
        self.blocks = Blocks.of(dataset.samples)
        self.folds: list[int] = np.unique(self.blocks.folds).tolist()
        self.truth = Stack.of(dataset.truth)
        self.counts = object_counts(self.truth.boxes, len(dataset.classes))
        self.found = {
            name: stacked(boxes, dataset.oriented, floors.get(name)) for name, boxes in found.items()
        }
        self.targets = {name: self.match(boxes).row_targets() for name, boxes in self.found.items()}
        self._calibrations: dict[tuple[str, str, bool, int | None], Calibration] = {}
        self._fits: dict[tuple[FusionSpec, int | None], Fusion] = {}

    def of_images(self, rows: Sequence[int]) -> "Fitter":
        samples = self.dataset.samples
        dataset = replace(self.dataset, samples=tuple(samples[row] for row in rows))
        found = {name: [boxes[row] for row in rows] for name, boxes in self._given.items()}
        part = Fitter(dataset, found, self.weights, self.floors)
        description = f"{part.blocks.description}, in a sample of {len(rows)} of the {len(samples)} images"
        part.blocks = replace(part.blocks, description=description)
        return part

    def match(self, found: Stack) -> Matches:
        return match_stacks(self.truth, found)

    def fit(self, recipe: FusionSpec, without: int | None = None) -> Fusion:
        """The calibrators and the merging, on all images but those of one fold. The thresholds are 0."""
        if (recipe, without) not in self._fits:
            self._fits[recipe, without] = self._fit(recipe, without)
        return self._fits[recipe, without]

    def _fit(self, recipe: FusionSpec, without: int | None) -> Fusion:
        fusion = Fusion(
            classes=self.dataset.classes,
            oriented=self.dataset.oriented,
            selection=Selection(recipe=recipe),
            members={name: self._calibration(name, recipe, without) for name in recipe.members},
            weights={name: self.weights[name] for name in recipe.members if name in self.weights},
            floors={name: self.floors[name] for name in recipe.members if name in self.floors},
            method=_fixed_method(recipe),
            thresholds=dict.fromkeys(self.dataset.classes, 0.0),
        )
        if recipe.method != "learned":
            return fusion
        images = self.blocks.folds != without
        trust = np.array([self._trust(name, fusion, images) for name in recipe.members])
        method = Learned.fit(
            fusion.pools(self._part(recipe, images)), self.truth, recipe.iou, trust / trust.max()
        )
        return fusion.model_copy(update={"method": method})

    def merged(self, fusion: Fusion, fold: int | None = None) -> Stack:
        """The boxes of one fold, or of all images, before the fused scores are calibrated."""
        found = self.found if fold is None else self._part(fusion.recipe, self.blocks.folds == fold)
        return fusion.merge(found)

    def by_fold(self, recipe: FusionSpec) -> Stack:
        """Each image's boxes from a fit that did not see its fold.

        The fits of unlike folds differ in scale, so ranking all their boxes together understates AP.
        """
        if len(self.folds) == 1:
            return self.merged(self.fit(recipe))
        return Stack.join([self.merged(self.fit(recipe, fold), fold) for fold in self.folds])

    def held_out(self, recipe: FusionSpec) -> Stack:
        """The boxes to report. A member alone has no ranking to learn, so it needs no folds."""
        return self.merged(self.fit(recipe)) if recipe.method == "alone" else self.by_fold(recipe)

    def trial(self, recipe: FusionSpec) -> Candidate:
        """By fold even for a member alone, which would otherwise beat fusions that are better."""
        areas = self.areas(self.by_fold(recipe), IOUS)
        return Candidate(recipe=recipe, map50=areas[:, 0].mean(), map50_95=areas.mean())

    def areas(self, found: Stack, ious: Sequence[float]) -> Floats:
        """AP, with a row for each class that has objects and a column for each IoU."""
        matches = self.match(found)
        classes = [(matches.of_class(label), count) for label, count in enumerate(self.counts) if count]
        return np.array([[Curve.of(own, count, iou).area() for iou in ious] for own, count in classes])

    def _part(self, recipe: FusionSpec, images: Bools) -> dict[str, Stack]:
        return {name: self.found[name][images[self.found[name].images]] for name in recipe.members}

    def _calibration(self, name: str, recipe: FusionSpec, without: int | None) -> Calibration:
        key = name, recipe.calibrator, recipe.per_class, without
        if key not in self._calibrations:
            rows = self.blocks.folds[self.found[name].images] != without
            classes = self.dataset.classes if recipe.per_class else ()
            self._calibrations[key] = Calibration.fit(
                recipe.calibrator, self.found[name].boxes[rows], self.targets[name][rows], classes
            )
        return self._calibrations[key]

    def _trust(self, name: str, fusion: Fusion, images: Bools) -> float:
        """The inverse of a member's squared error in placing the objects that it finds."""
        found, targets = self.found[name], self.targets[name]
        hits = images[found.images] & (targets >= 0.5)
        scores = fusion.members[name](found.boxes[hits], fusion.classes)
        # One imagined box of IoU 0.5 keeps a member with few hits from being trusted by luck.
        return float((scores.sum() + 1) / (scores @ (1 - targets[hits]) ** 2 + 0.25))


def _fixed_method(recipe: FusionSpec) -> SoftNms | Wbf:
    match recipe.method:
        case "alone" | "nms":
            return SoftNms(decay="hard", iou=recipe.iou)
        case "gaussian-nms":
            return SoftNms(decay="gaussian", iou=recipe.iou)
        case "soft-nms" | "voting":
            return SoftNms(iou=recipe.iou, voting=recipe.method == "voting")
    return Wbf(iou=recipe.iou)

"""A fitted ensemble: a calibration per member, a way to merge their boxes, and a threshold per class."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from raydet.boxes import Detections
from raydet.config import Section
from raydet.data.faults import listing
from raydet.ensemble.calibrators import Calibration
from raydet.ensemble.learned import Learned
from raydet.ensemble.pool import Pool
from raydet.ensemble.soft_nms import SoftNms
from raydet.ensemble.spec import FusionSpec, Selection
from raydet.ensemble.wbf import Wbf
from raydet.errors import UserError
from raydet.metrics.calibration import MIN_SCORE
from raydet.metrics.stack import Stack

POOLED = 30_000  # boxes that are merged at a time, so that the work stays in the processor's cache


class Fusion(Section):
    """The content of a fusion file. The labels of all boxes, in and out, index `classes`."""

    format_version: Literal[1] = 1
    classes: tuple[str, ...]
    oriented: bool
    members: dict[str, Calibration] = Field(min_length=1)
    weights: dict[str, PositiveFloat] = Field(default_factory=dict)
    # The raw score under which a member's boxes are not fused. Written only if there are any.
    floors: dict[str, float] = Field(default_factory=dict, exclude_if=lambda floors: not floors)
    method: Annotated[SoftNms | Wbf | Learned, Field(discriminator="kind")]
    fused: Calibration = Calibration()
    thresholds: dict[str, float]
    selection: Selection = Selection()

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if sorted(self.thresholds) != sorted(self.classes):
            raise ValueError("thresholds must name each of the classes once")
        if isinstance(self.method, Learned) and len(self.method.trust) != len(self.members):
            raise ValueError("the method was fitted for other members")
        return self

    @property
    def recipe(self) -> FusionSpec:
        if self.selection.recipe is None:
            raise ValueError("This fusion was written, not fitted, so it has no recipe.")
        return self.selection.recipe

    def check_members(self, names: Collection[str]) -> None:
        """Members that the selection left out may be given too. They are not used."""
        if set(names) - set(self.selection.left_out) != set(self.members):
            raise UserError(
                f"The fusion's members are {listing(self.members)}, not {listing(names)}. Give those."
            )

    def apply(self, found: Mapping[str, Detections]) -> Detections:
        """Fuse one image's raw boxes from each member. Best first, with scores down to 0.001."""
        return self.apply_all({name: [boxes] for name, boxes in found.items()})[0]

    def apply_all(self, found: Mapping[str, Sequence[Detections]]) -> list[Detections]:
        """`apply` for each of several images."""
        self.check_members(found)
        stacks = {name: stacked(found[name], self.oriented, self.floors.get(name)) for name in self.members}
        return self.recalibrate(self.merge(stacks)).split()

    def merge(self, found: Mapping[str, Stack]) -> Stack:
        """The members' raw boxes as one detector's, before the fused scores are calibrated."""
        return Stack.join([self.method(pool) for pool in self.pools(found)])

    def pools(self, found: Mapping[str, Stack]) -> Iterator[Pool]:
        """The members' raw boxes, which are in the order of their images, calibrated and ready to merge."""
        names = sorted(self.members)
        weights, images = [self.weights.get(name, 1) for name in names], found[names[0]].count
        sizes = sum(np.bincount(found[name].images, minlength=images) for name in names)
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // POOLED)) + 1
        for span in pairwise([0, *cuts, images]):
            parts = {name: found[name][slice(*np.searchsorted(found[name].images, span))] for name in names}
            yield Pool.of(
                [one.scored(self.members[name](one.boxes, self.classes)) for name, one in parts.items()],
                weights,
            )

    def recalibrate(self, merged: Stack) -> Stack:
        """Calibrated scores start at 0.001, so that calibration drops no box and leaves AP as it is."""
        scores = self.fused(merged.boxes, self.classes)
        if self.fused.shared.kind != "none":
            scores = MIN_SCORE + (1 - MIN_SCORE) * scores
        return merged.scored(scores)[scores >= MIN_SCORE]

    def operating(self, found: Detections, min_score: float | None = None) -> Detections:
        """The fused boxes that reach their class's threshold, or `min_score` if it is given."""
        thresholds = np.array([self.thresholds[name] for name in self.classes])
        return found[found.scores >= (thresholds[found.labels] if min_score is None else min_score)]

    def least_raw(self, min_score: float | None = None) -> float:
        """A raw score under which a box can neither be among the `operating` ones, nor change them."""
        raw = all(one == Calibration() for one in (*self.members.values(), self.fused))
        if not raw or not isinstance(self.method, SoftNms) or self.method.voting:
            return 0
        return min(self.thresholds.values()) if min_score is None else min_score


def stacked(found: Sequence[Detections], oriented: bool, floor: float | None = None) -> Stack:
    stack = Stack.of(found)
    if floor is not None:
        stack = stack[stack.boxes.scores >= floor]
    return stack if oriented else replace(stack, boxes=stack.boxes.upright())

"""What a member is, apart from its weights. Reading it needs no torch."""

from typing import Self

from pydantic import NonNegativeInt, PositiveInt

from raydet.config import Fraction, Section
from raydet.data.pixels.levels import Levels
from raydet.data.pixels.resize import Resize
from raydet.data.pixels.tiles import Tiling
from raydet.detectors.architecture import Architecture


class NetworkSpec(Section):
    """The network and what it is shown: all of a member that its weights depend on."""

    architecture: Architecture
    levels: Levels = None  # how files are decoded; the same for all members of a bundle
    tiling: Tiling | None = None
    resize: Resize  # of each tile
    oriented: bool
    labels: list[NonNegativeInt | None] | None = (
        None  # a frozen member's classes as the bundle's; None drops one
    )


class Suppression(Section):
    """Which of the network's boxes are kept. It decides only prediction."""

    min_score: Fraction = 0.001
    nms_iou: Fraction = 0.5
    max_boxes: PositiveInt = 300


class MemberSpec(Suppression, NetworkSpec):
    """All that decides a member's boxes, given its weights."""

    @property
    def suppression(self) -> Suppression:
        return Suppression(**self.model_dump(include=set(Suppression.model_fields)))

    def suppressing(self, suppression: Suppression) -> Self:
        return self.model_copy(update=suppression.model_dump())

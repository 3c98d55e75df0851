"""What a fusion is made of before it is fitted, and the record of how it was chosen."""

from typing import Literal, Self

from pydantic import Field

from raydet.config import Section

METHOD_NAMES = {
    "alone": "its own boxes",
    "nms": "NMS",
    "soft-nms": "Soft-NMS",
    "gaussian-nms": "Gaussian Soft-NMS",
    "voting": "Soft-NMS with score voting",
    "wbf": "weighted boxes fusion",
    "learned": "learned fusion",
}


class FusionSpec(Section):
    members: tuple[str, ...]
    method: Literal["alone", "nms", "soft-nms", "gaussian-nms", "voting", "wbf", "learned"]
    iou: float = Field(ge=0, le=1)
    calibrator: Literal["none", "linear", "isotonic", "platt"]
    per_class: bool = False

    @classmethod
    def alone(cls, member: str) -> Self:
        """A member's boxes in their own order, with calibrated scores."""
        return cls(members=(member,), method="alone", iou=1, calibrator="platt")

    def but(self, **changes: object) -> Self:
        return self.model_validate(self.model_dump() | changes)

    def __str__(self) -> str:
        overlap = f" at IoU {self.iou:g}" if 0 < self.iou < 1 else ""
        calibrator = {"none": "no", "platt": "Platt"}.get(self.calibrator, self.calibrator)
        return (
            f"{METHOD_NAMES[self.method]}{overlap}, {calibrator} calibration{' per class' * self.per_class}"
        )


class Candidate(Section):
    """A recipe's scores on val, each image scored by a fit that did not see it."""

    recipe: FusionSpec
    map50: float
    map50_95: float

    @property
    def merit(self) -> float:
        """mAP50 alone would trade any tightness of the boxes for the smallest gain."""
        return (self.map50 + self.map50_95) / 2


class Selection(Section):
    recipe: FusionSpec | None = None
    blocks: str = ""  # what the folds kept together
    trials: tuple[Candidate, ...] = ()  # best first
    left_out: dict[str, str] = Field(default_factory=dict)  # each member that is not used, and why

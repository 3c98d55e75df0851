"""The networks of a member's folds, as one detector."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from raydet.boxes import Detections
from raydet.detectors.protocol import Candidates, Detector
from raydet.detectors.vote import ONE_OBJECT, vote


class Committee(Detector):
    """Averages its networks' boxes, and scores them so that thresholds fitted on single networks hold.

    It only predicts: each network was trained alone.
    """

    def __init__(self, copies: Sequence[Detector]) -> None:
        super().__init__()
        self.copies, self.oriented = list(copies), copies[0].oriented
        self.iou = ONE_OBJECT
        self.folds = nn.ModuleList(copies)

    @staticmethod
    def state_of(states: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
        """A committee's weights, from those of each of its networks."""
        return {f"folds.{fold}.{key}": one for fold, state in enumerate(states) for key, one in state.items()}

    def predict(self, images: Tensor) -> list[Detections]:
        return vote([copy.predict(images) for copy in self.copies], self.iou)

    def traced(self, image: Tensor) -> Candidates:
        raise TypeError("A committee is not traced. Trace its networks.")

    def evidence(self, images: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        maps, scores = zip(*(copy.evidence(images) for copy in self.copies), strict=True)
        return [level for own in maps for level in own], torch.cat([own.flatten() for own in scores])

    def dense_parts(self) -> list[nn.Module]:
        return [part for copy in self.copies for part in copy.dense_parts()]

    def exact_methods(self) -> list[tuple[nn.Module, str]]:
        return [method for copy in self.copies for method in copy.exact_methods()]

    def initialise(self, pretrained: bool | Path) -> bool:
        return sum(copy.initialise(pretrained) for copy in self.copies) > 0

    def class_rows(self) -> dict[str, Tensor]:
        return self.state_of([copy.class_rows() for copy in self.copies])

    def forward(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        raise TypeError("A committee is not trained. Train its networks.")

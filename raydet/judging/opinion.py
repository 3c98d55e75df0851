"""What an ensemble makes of one image: how sure it is of each box, and how far its members agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from raydet.boxes import Detections, Floats, iou
from raydet.ensemble import Fusion

FAINT = 0.02  # a fused score under this says nothing
USUAL_IOU = 0.8  # of a true box. A calibrated score is the IoU to expect, so this is a sure box's.
SAME = 0.5  # the IoU from which two boxes are of one object


@dataclass(frozen=True)
class Opinion:
    found: Detections  # fused, best first
    votes: Floats  # (boxes, members): each member's calibrated score for each box, or 0

    @property
    def chance(self) -> Floats:
        """That each box is an object."""
        return np.minimum(self.found.scores / USUAL_IOU, 1)

    @property
    def agreement(self) -> Floats:
        """From 1, where all members are as sure of a box as the surest, to 1 / members, where one sees it."""
        return self.votes.mean(axis=1) / np.maximum(self.votes.max(axis=1), 1e-9)

    @property
    def strength(self) -> Floats:
        """What a box counts for against a label. One member alone errs more often than a labeller does."""
        return self.chance * np.sqrt(self.agreement)


def opinions(fusion: Fusion, found: Mapping[str, Sequence[Detections]]) -> list[Opinion]:
    """For each image, from each member's raw boxes."""
    made = []
    for row, fused in enumerate(fusion.apply_all(found)):
        fused, votes = fused[fused.scores >= FAINT], []
        for name, calibration in fusion.members.items():
            own = found[name][row] if fusion.oriented else found[name][row].upright()
            own = replace(own, scores=calibration(own, fusion.classes))
            same = (iou(fused.boxes, own.boxes) >= SAME) & (fused.labels[:, None] == own.labels)
            votes.append((same * own.scores).max(axis=1, initial=0))
        made.append(Opinion(fused, np.column_stack(votes)))
    return made

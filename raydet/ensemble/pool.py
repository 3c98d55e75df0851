"""All members' calibrated boxes, in the order in which every merging method walks them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from raydet.boxes import Floats, Ints, canonical
from raydet.boxes.overlap import frames, inlined
from raydet.metrics.stack import Stack, order_by


@dataclass(frozen=True, eq=False)
class Pool:
    stack: Stack  # by image, then class, then best first
    members: Ints  # each box's member
    weights: Floats  # each member's, at most 1; the scores are multiplied by them already
    starts: Ints  # where each run of one image and class starts, then the end
    frames: Floats

    @classmethod
    def of(cls, members: Sequence[Stack], weights: Sequence[float] | None = None) -> Self:
        shares = np.ones(len(members)) if weights is None else np.array(weights) / max(weights)
        owners = np.repeat(np.arange(len(members)), [len(member.boxes) for member in members])
        stack = Stack.join(members)
        found = stack.boxes
        scores, runs = (
            found.scores * shares[owners],
            stack.images * (found.labels.max(initial=0) + 1) + found.labels,
        )
        # Geometry settles equal scores, so neither the order nor the names of the members do.
        order = order_by(runs, -scores, found.boxes @ np.sqrt([2, 3, 5, 7, 11]))
        starts = np.flatnonzero(np.diff(runs[order], prepend=-1, append=-2))
        stack = stack.scored(scores)[order]
        return cls(stack, owners[order], shares, starts, frames(stack.boxes.boxes))

    @property
    def boxes(self) -> Floats:
        return self.stack.boxes.boxes

    @property
    def scores(self) -> Floats:
        return self.stack.boxes.scores

    def averaged(self, leaders: Ints, sums: Floats) -> Stack:
        """The boxes at `leaders`, each moved to the mean that `add_box` has gathered in its row of `sums`."""
        stack = self.stack[leaders]
        sums = sums.take(leaders, axis=0)
        boxes = canonical(stack.boxes.boxes + sums[:, :5] / sums[:, 5:])
        return replace(stack, boxes=replace(stack.boxes, boxes=boxes))


@inlined
def add_box(sums: Floats, boxes: Floats, leader: int, other: int, weight: float) -> None:
    """Add how `other` differs from `leader`, and its weight, to the leader's row of the (N, 6) `sums`.

    Of its four equal forms, `other` takes the one nearest in angle, so +89 and -89 degrees average to 90.
    """
    weight = max(weight, 1e-12)
    turn = boxes[other, 4] - boxes[leader, 4]
    quarters = round(turn / (np.pi / 2))
    odd = quarters % 2
    sums[leader, 0] += weight * (boxes[other, 0] - boxes[leader, 0])
    sums[leader, 1] += weight * (boxes[other, 1] - boxes[leader, 1])
    sums[leader, 2] += weight * (boxes[other, 2 + odd] - boxes[leader, 2])
    sums[leader, 3] += weight * (boxes[other, 3 - odd] - boxes[leader, 3])
    sums[leader, 4] += weight * (turn - quarters * np.pi / 2)
    sums[leader, 5] += weight

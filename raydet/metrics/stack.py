"""Many images' boxes in one array, so that work on a whole split is a few vectorised calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from raydet.boxes import Detections, Floats, Ints


@dataclass(frozen=True, eq=False)
class Stack:
    boxes: Detections
    images: Ints  # each box's image
    count: int  # of images, empty ones included

    @classmethod
    def of(cls, found: Sequence[Detections]) -> Self:
        images = np.repeat(np.arange(len(found)), list(map(len, found)))
        return cls(Detections.concatenate(found), images, len(found))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Several stacks over the same images, as one."""
        images = np.concatenate([part.images for part in parts])
        return cls(Detections.concatenate(part.boxes for part in parts), images, parts[0].count)

    def __getitem__(self, rows: NDArray[np.bool_] | Ints) -> Self:
        return replace(self, boxes=self.boxes[rows], images=self.images[rows])

    def scored(self, scores: Floats) -> Self:
        return replace(self, boxes=replace(self.boxes, scores=scores))

    def split(self) -> list[Detections]:
        """Each image's boxes, best first."""
        ordered = self[order_by(self.images, -self.boxes.scores)]
        starts = np.searchsorted(ordered.images, np.arange(self.count + 1))
        return [ordered.boxes[start:end] for start, end in pairwise(starts)]


def order_by(groups: Ints, *keys: Floats) -> Ints:
    """A stable order by group, then by each key. It is `np.lexsort`, on NumPy's quicker unstable sorts."""
    order = places = np.arange(len(groups))
    for ranks in [*(np.unique(key, return_inverse=True)[1] for key in reversed(keys)), groups]:
        order = order[np.sort(ranks[order] * len(order) + places) % len(order)]
    return order

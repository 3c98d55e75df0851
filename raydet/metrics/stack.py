"""Many images' boxes in one array, so that work on a whole split is a few vectorised calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from raydet.boxes import Detections, Floats, Ints

FEW = 500  # rows, which `np.lexsort` itself sorts sooner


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
        if len(parts) == 1:
            return parts[0]
        images = np.concatenate([part.images for part in parts])
        return cls(Detections.concatenate(part.boxes for part in parts), images, parts[0].count)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | Ints) -> Self:
        return type(self)(self.boxes[rows], self.images[rows], self.count)

    def scored(self, scores: Floats) -> Self:
        return replace(self, boxes=replace(self.boxes, scores=scores))

    def split(self) -> list[Detections]:
        """Each image's boxes, best first."""
        ordered = self.boxes[order_by(self.images, -self.boxes.scores)]
        return ordered.split(np.bincount(self.images, minlength=self.count).tolist())


def order_by(groups: Ints, *keys: Floats) -> Ints:
    """A stable order by group, then by each key. It is `np.lexsort`, on NumPy's quicker unstable sorts."""
    count = len(groups)
    if count < FEW:
        return np.lexsort([*reversed(keys), groups])
    if not keys:
        return np.sort(groups * count + np.arange(count)) % count
    order = np.argsort(keys[0])
    order = order[order_by(groups[order])]
    # Only the rows that tie so far need the other keys.
    groups, key = groups[order], keys[0][order]
    follows = np.append(False, (groups[1:] == groups[:-1]) & (key[1:] == key[:-1]))
    tied = np.flatnonzero(follows | np.roll(follows, -1))
    back = np.argsort(order[tied])
    rows, ties = order[tied][back], np.cumsum(~follows[tied])[back]
    order[tied] = rows[order_by(ties, *(other[rows] for other in keys[1:]))]
    return order

"""The one container for an image's boxes, whether labelled or predicted."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from raydet.boxes.geometry import Floats, Ints, canonical, transform, upright


@dataclass(frozen=True, eq=False)
class Detections:
    """N boxes. The class list that `labels` index belongs to whoever holds them: a data set or a bundle."""

    boxes: Floats  # (N, 5), canonical
    labels: Ints  # (N,)
    scores: Floats  # (N,); 1 for a labelled object
    difficult: NDArray[np.bool_]  # (N,); such an object counts neither as found nor as missed
    # (N,); a region of many unlabelled objects, inside which a box counts for nothing. It is also difficult.
    crowd: NDArray[np.bool_] = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.crowd is None:
            object.__setattr__(self, "crowd", np.zeros(len(self.boxes), dtype=np.bool_))

    @classmethod
    def of(
        cls,
        boxes: ArrayLike = (),
        labels: ArrayLike = 0,
        scores: ArrayLike = 1,
        difficult: ArrayLike = False,
        crowd: ArrayLike = False,
    ) -> Self:
        """From boxes with any side order and angle. A single value stands for all; `of()` is empty."""
        boxes = canonical(boxes)
        crowds = np.full(len(boxes), crowd, dtype=np.bool_)
        return cls(
            boxes,
            np.full(len(boxes), labels, dtype=np.int64),
            np.full(len(boxes), scores, dtype=np.float64),
            np.full(len(boxes), difficult, dtype=np.bool_) | crowds,
            crowds,
        )

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        if not parts:
            return cls.of()
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.difficult for part in parts]),
            np.concatenate([part.crowd for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | Ints) -> Self:
        return type(self)(
            self.boxes[rows], self.labels[rows], self.scores[rows], self.difficult[rows], self.crowd[rows]
        )

    def upright(self) -> Self:
        return replace(self, boxes=upright(self.boxes))

    def transform(self, matrix: Floats) -> Self:
        return replace(self, boxes=transform(self.boxes, matrix))

"""The one container for an image's boxes, whether labelled or predicted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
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
        if isinstance(rows, np.ndarray) and rows.shape == self.labels.shape and rows.dtype == np.bool_:
            rows = rows.nonzero()[0]
        if isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
            boxes = self.boxes.take(rows, axis=0)  # several times quicker than indexing
        else:
            boxes = self.boxes[rows]
        return type(self)(boxes, self.labels[rows], self.scores[rows], self.difficult[rows], self.crowd[rows])

    def split(self, counts: Iterable[int]) -> list[Self]:
        """The reverse of `concatenate`: parts with so many boxes each."""
        return [self[start:end] for start, end in pairwise(accumulate(counts, initial=0))]

    def upright(self) -> Self:
        return replace(self, boxes=upright(self.boxes))

    def transform(self, matrix: Floats) -> Self:
        return replace(self, boxes=transform(self.boxes, matrix))


def all_upright(images: Sequence[Detections]) -> list[Detections]:
    """Each one's `upright`, which is far quicker for all at once."""
    return Detections.concatenate(images).upright().split(map(len, images))

"""What the planner knows of the data. Test's labels are no part of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raydet.boxes import Detections
from raydet.data.dataset import Dataset

TILTED = 3  # degrees from upright


@dataclass(frozen=True)
class Figures:
    images: int  # in train
    empty_share: float  # of those
    side: float  # the median image's longer side, in pixels
    small: float  # the square root of a small object's area: a tenth of the objects, or half a class, is less
    usual: float  # the same, of the median object
    long: float  # the longer side of a large object: a tenth of the objects have more
    oriented: bool
    all_tilt: bool  # whether most objects of every class are tilted
    val_objects: int

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        train = dataset.split("train")
        objects, val = (Detections.concatenate(dataset.split(name).truth) for name in ("train", "val"))
        objects = objects[~objects.difficult]
        _, _, lengths, widths, angles = objects.boxes.T
        sizes, tilted = np.sqrt(lengths * widths), abs(np.sin(2 * angles)) > np.sin(np.radians(2 * TILTED))
        classes = [objects.labels == label for label in np.unique(objects.labels)]
        return cls(
            images=len(train.samples),
            empty_share=float(np.mean([not len(one) for one in train.truth])),
            side=float(np.median([max(sample.size) for sample in train.samples if sample.size])),
            small=float(max(min(np.quantile(sizes, 0.1), *(np.median(sizes[rows]) for rows in classes)), 1)),
            usual=float(np.median(sizes)),
            long=float(np.quantile(lengths, 0.9)),
            oriented=dataset.oriented,
            all_tilt=dataset.oriented and all(tilted[rows].mean() > 0.5 for rows in classes),
            val_objects=int(np.count_nonzero(~val.difficult)),
        )

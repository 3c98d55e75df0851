"""A labelled data set in memory: names, paths and boxes, but no pixels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from raydet.boxes import Detections


@dataclass(frozen=True)
class Sample:
    name: str  # the path below the image root, with forward slashes
    objects: Detections
    path: Path | None = None  # absolute; None where the labels came without images
    size: tuple[int, int] | None = None  # width and height, where the labels give them
    split: str | None = None  # "train", "val" or "test"


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    oriented: bool  # decided once, on all splits together

    def split(self, name: str) -> Self:
        return replace(self, samples=tuple(sample for sample in self.samples if sample.split == name))

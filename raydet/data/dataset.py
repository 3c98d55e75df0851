"""Labels and predictions in memory: names, paths and boxes, but no pixels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from raydet.boxes import Detections

SPLITS = ("train", "val", "test")
UNSPLIT = "unsplit"  # where the images in no split need a name
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class Sample:
    name: str  # the path below the image root, with forward slashes
    objects: Detections
    path: Path | None = None  # absolute; None where the labels came without images
    size: tuple[int, int] | None = None  # width and height, where the labels give them
    split: str | None = None  # "train", "val" or "test"
    group: str | None = None  # images that are alike, such as those of one flight or site
    twin: str | None = None  # a near-duplicate in an earlier split, once `with_twins` has looked


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    oriented: bool  # decided once, on all splits together
    notes: tuple[str, ...] = ()  # what the reader left out or assumed

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits that have images."""
        present = {sample.split for sample in self.samples}
        return tuple(name for name in SPLITS if name in present)

    @property
    def truth(self) -> list[Detections]:
        return [sample.objects for sample in self.samples]

    def split(self, name: str) -> Self:
        return replace(self, samples=tuple(sample for sample in self.samples if sample.split == name))


@dataclass(frozen=True)
class Predictions:
    """One detector's saved boxes, under the image and class names that its files use."""

    source: Path
    classes: tuple[str, ...]
    images: dict[str, Detections]
    names_empty: bool = False  # whether the format also names the images in which nothing was found

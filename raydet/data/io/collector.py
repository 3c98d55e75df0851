"""Where every reader puts the boxes that it meets, one at a time."""

import re
import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import numpy as np

from raydet.boxes import Detections, Floats, is_upright
from raydet.data.dataset import Dataset, Predictions, Sample
from raydet.data.faults import LimitError

Number = TypeVar("Number", float, Floats)

CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")
MAX_BOXES = 50_000  # on one image
COLUMNS = 9  # the box, label, score, difficult and crowd


def box_between(x1: Number, y1: Number, x2: Number, y2: Number) -> Sequence[Number]:
    """The upright box with these opposite corners, or the columns of many."""
    return (x1 + x2) / 2, (y1 + y2) / 2, abs(x2 - x1), abs(y2 - y1), 0 * abs(x1)


@dataclass(eq=False)
class Image:
    """What the files have said about an image so far."""

    path: Path | None = None
    size: tuple[int, int] | None = None
    split: str | None = None
    values: "array[float]" = field(default_factory=lambda: array("d"))  # far smaller than tuples

    @property
    def boxes(self) -> int:
        return len(self.values) // COLUMNS

    def assign(self, split: str) -> None:
        if self.split not in (None, split):
            raise ValueError(f"the image is in both {self.split} and {split}. Keep it in one split.")
        self.split = split

    def detections(self) -> Detections:
        return _detections([self])


def _detections(images: Iterable[Image]) -> Detections:
    table = np.frombuffer(b"".join(image.values for image in images)).reshape(-1, COLUMNS)
    return Detections.of(table[:, :5], table[:, 5].astype(np.int64), table[:, 6], *(table[:, 7:].T != 0))


class Collector:
    """Methods raise `ValueError` in the user's words; the reader adds the file and the line."""

    def __init__(self, limited: bool = True) -> None:
        """Unless `limited`, an image may have any number of boxes."""
        self._limited = limited
        self.images: dict[str, Image] = {}
        self._labels: dict[str, int] = {}
        self._spellings: dict[str, str] = {}  # an accent or a space can be typed in two ways

    def image(self, name: str) -> Image:
        if name in self.images and name.isascii():
            return self.images[name]
        if not name:
            raise ValueError("the image name is missing. Give it on every row.")
        if CONTROL.search(name):
            raise ValueError(f"the image name {name!r} holds a control character. Retype it.")
        name = self._spellings.setdefault(unicodedata.normalize("NFKC", name), name)
        if name not in self.images:
            self.images[name] = Image()
        return self.images[name]

    def put(self, name: str, image: Image) -> None:
        """Add an image that a file may declare only once."""
        name, known = name.replace("\\", "/"), len(self.images)
        self.image(name)
        if len(self.images) == known:
            raise ValueError(f"{name!r} is listed twice. Keep one.")
        self.images[next(reversed(self.images))] = image

    def add(
        self,
        image: Image,
        name: str,
        box: Sequence[float],
        score: float = 1,
        difficult: bool = False,
        crowd: bool = False,
    ) -> None:
        """Add a `cx, cy, w, h, radians` box of the class `name`."""
        self.check_box(box)
        if box[2] < 0 or box[3] < 0:
            raise ValueError(f"the box is {box[2]:g} by {box[3]:g}. Give its sides as positive numbers.")
        image.values.extend((*box, self.label(name), score, difficult, crowd))
        self._check_count(image)

    def add_found(
        self, images: Sequence[Image], labels: Sequence[int], boxes: Floats, scores: Floats
    ) -> None:
        """`add` for many predicted boxes at once. Its error does not say which is at fault."""
        table = np.column_stack([boxes, labels, scores, np.zeros((len(boxes), 2))])
        if not np.isfinite(table).all() or (boxes[:, 2:4] < 0).any():
            raise ValueError("a box has a negative side, or a number that is not finite.")
        start = 0
        for image, rows in groupby(images):
            end = start + len(list(rows))
            image.values.frombytes(table[start:end].tobytes())
            self._check_count(image)
            start = end

    def label(self, name: str) -> int:
        if (label := self._labels.get(name)) is not None:
            return label
        if not name:
            raise ValueError("the box has no class. Name it, or remove it.")
        if CONTROL.search(name):
            raise ValueError(f"the class {name!r} holds a control character. Retype it.")
        return self._labels.setdefault(unicodedata.normalize("NFC", name), len(self._labels))

    def _check_count(self, image: Image) -> None:
        if self._limited and image.boxes > MAX_BOXES:
            raise LimitError(f"an image has more than {MAX_BOXES:,} boxes. Cut it up, or keep fewer.")

    def check_box(self, box: Sequence[float]) -> None:
        """For a subclass to refuse more boxes than `add` does, with a `ValueError`."""

    def dataset(self) -> Dataset:
        whole, parts = self._boxes()
        samples = tuple(
            Sample(name, objects, image.path, image.size, image.split)
            for (name, image), objects in zip(self.images.items(), parts, strict=True)
        )
        return Dataset(tuple(self._labels), samples, oriented=not is_upright(whole.boxes).all())

    def predictions(self, source: Path) -> Predictions:
        found = dict(zip(self.images, self._boxes()[1], strict=True))
        return Predictions(source, tuple(self._labels), found)

    def _boxes(self) -> tuple[Detections, list[Detections]]:
        """All boxes, and each image's."""
        whole = _detections(self.images.values())
        return whole, whole.split(image.boxes for image in self.images.values())

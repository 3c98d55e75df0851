"""One reading of a data set's labels: what every format's reader works with."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from raydet.boxes import box_around
from raydet.data.dataset import Dataset
from raydet.data.faults import Faults, LimitError, RefusalError, listing
from raydet.data.io.collector import Collector
from raydet.data.io.tree import Tree
from raydet.data.names import IMAGE_FORMATS, IMAGE_SUFFIXES
from raydet.errors import UserError, describe
from raydet.hints import Hints

FARTHEST = 1e7  # pixels


class Reading(Collector):
    def __init__(self, tree: Tree, hints: Hints, faults: Faults) -> None:
        super().__init__()
        self.tree, self.hints, self.faults = tree, hints, faults
        self.notes: list[str] = []
        self.skipped: Counter[str] = Counter()  # shapes that are no boxes, by kind
        self.unread: list[str] = []  # files that might have been labels

    @contextmanager
    def at(self, file: Path, line: int | None = None, item: str = "") -> Iterator[None]:
        """A block whose fault is listed with the others, so that reading goes on."""
        item = item and f"{item}: "
        try:
            yield
        except ValidationError as error:
            causes = "; ".join(map(str.strip, describe(error).splitlines()[:3]))
            self.faults.add(file, line, f"{item}{causes}. Correct it, or export the file again.")
        except ValueError as error:
            self.faults.add(file, line, error if isinstance(error, LimitError) else f"{item}{error}")
        except RefusalError:
            raise
        except UserError as error:
            self.faults.found.append(str(error))

    def check_box(self, box: Sequence[float]) -> None:
        _check_range(box)

    def dataset(self) -> Dataset:
        notes = list(self.notes)
        if self.skipped:
            counts = ", ".join(f"{count} {kind}" for kind, count in self.skipped.items())
            notes.append(f"not read, as they are not boxes with a class: {counts}.")
        if self.unread:
            notes.append(f"not read, as they are not labels of this format: {listing(self.unread, 5)}.")
        if self.tree.is_whole:
            notes += self._unused_media()
        return replace(super().dataset(), notes=tuple(notes))

    def _unused_media(self) -> Iterator[str]:
        """A file with the name of an image that is used is its mask or its raw twin, and is no loss."""
        used = {image.path.stem for image in self.images.values() if image.path}
        unused = {
            name: file.suffix.lower() for name, file in self.tree.media.items() if file.stem not in used
        }
        if images := [name for name, suffix in unused.items() if suffix in IMAGE_SUFFIXES]:
            yield f"not used, as the labels do not cover them: {listing(images, 5)}."
        if others := [name for name, suffix in unused.items() if suffix not in IMAGE_SUFFIXES]:
            yield f"not read, as they are not {IMAGE_FORMATS} images: {listing(others, 5)}."


def polygon_box(points: ArrayLike) -> Sequence[float]:
    """The smallest rectangle around x, y pairs."""
    values = np.ravel(points).tolist()
    if len(values) % 2 or len(values) < 6:
        raise ValueError(f"the polygon has {len(values)} numbers. Give x and y for three points or more.")
    _check_range(values)
    return box_around(values)


def stated_size(width: float | None, height: float | None) -> tuple[int, int] | None:
    """Tools write an unknown size as 0."""
    _check_range([width or 0, height or 0])
    size = round(width or 0), round(height or 0)
    return size if min(size) > 0 else None


def _check_range(values: Sequence[float]) -> None:
    for value in values:
        if not abs(value) <= FARTHEST:
            raise ValueError(f"{value:g} is far outside any image. Correct the number.")

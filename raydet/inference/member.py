"""One detector, from an image to its final boxes."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from raydet.boxes import Detections, Floats, Ints, from_xyxy, nms, to_xyxy
from raydet.data.classes import relabel
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.resize import stack
from raydet.data.pixels.tiles import cut, join, windows
from raydet.inference.spec import MemberSpec
from raydet.views import View

TILES_AT_ONCE = 4  # so that memory does not grow with the image


class Finder(Protocol):
    """A `Detector` in PyTorch, or its exported `Graphs`."""

    def find(self, batch: Pixels) -> list[Detections]:
        """Each image's best boxes in a (B, H, W, 3) batch, before any score floor or suppression."""


F = TypeVar("F", bound=Finder, covariant=True)


class Member(Generic[F]):
    """A detector with its resizing, tiling and suppression, whatever it runs on."""

    def __init__(self, spec: MemberSpec, detector: F) -> None:
        self.spec, self.detector, self.view = spec, detector, View()
        self.source: Any = detector  # for heat maps: the detector in PyTorch

    def viewed(self, view: str) -> Self:
        """The same detector, shown each tile through the named view. Boxes stay in the image's pixels."""
        other = copy(self)
        other.view = View.parse(view)
        return other

    def above(self, score: float) -> Self:
        """The same, but it spends no time on boxes under `score`. Tiles need those, as pieces of objects."""
        if self.spec.tiling or score <= self.spec.min_score:
            return self
        other = copy(self)
        other.spec = self.spec.model_copy(update={"min_score": score})
        return other

    def show(self, tile: Pixels) -> tuple[Pixels, Floats]:
        """A tile as the detector is to see it, and the matrix that moves boxes from there to the tile."""
        shown, matrix = self.spec.resize.times(self.view.zoom).apply(tile)
        back = np.eye(2, 3) / matrix.diagonal()[:, None]
        if self.view.mirror:
            back[0] = -back[0, 0], 0, tile.shape[1]
            shown = shown[:, ::-1]
        return shown, back

    def candidates(self, images: Sequence[Pixels]) -> list[Detections]:
        """The detector's own output for images that are at its input size already."""
        found: dict[int, Detections] = {}
        # Only images of one shape share a batch: padding would make an answer depend on its neighbours.
        for shape in {image.shape for image in images}:
            alike = [index for index, image in enumerate(images) if image.shape == shape]
            batch = stack([images[index] for index in alike])
            found |= dict(zip(alike, self.detector.find(batch), strict=True))
        return [found[index] for index in range(len(images))]

    def predict(self, image: Pixels) -> Detections:
        """Boxes in the image's pixels, best first."""
        return self.predict_batch([image])[0]

    def predict_batch(self, images: Sequence[Pixels]) -> list[Detections]:
        grids = [windows(self.spec.tiling, image.shape[1], image.shape[0]) for image in images]
        tiles = [cut(image, window) for image, grid in zip(images, grids, strict=True) for window in grid]
        found = self._in_each(tiles, max(len(images), TILES_AT_ONCE))
        return [self.join_tiles(list(islice(found, len(grid))), grid) for grid in grids]

    def _in_each(self, tiles: Sequence[Pixels], at_once: int) -> Iterator[Detections]:
        for start in range(0, len(tiles), at_once):
            batch = tiles[start : start + at_once]
            shown, matrices = zip(*map(self.show, batch), strict=True)
            yield from map(self._finish, self.candidates(shown), matrices, batch)

    def join_tiles(self, found: Sequence[Detections], grid: Ints) -> Detections:
        """An image's boxes, from those of each tile of its `grid`."""
        return found[0] if len(grid) == 1 else self._suppressed(join(found, grid, self.spec.oriented))

    def _finish(self, found: Detections, back: Floats, tile: Pixels) -> Detections:
        spec = self.spec
        if spec.labels:
            found = relabel(found, np.array([-1 if label is None else label for label in spec.labels]))
        sound = np.isfinite(found.boxes).all(axis=1) & (found.boxes[:, 3] > 0)
        found = found[sound & (found.scores >= spec.min_score)].transform(back)
        return self._suppressed(_on_image(found, tile.shape[1::-1], spec.oriented))

    def _suppressed(self, found: Detections) -> Detections:
        spec = self.spec
        return found[nms(found.boxes, found.scores, spec.nms_iou, found.labels, spec.max_boxes)]


def _on_image(found: Detections, size: Sequence[int], oriented: bool) -> Detections:
    """Without the boxes that are centred in the padding or beyond it. Upright ones end at the edge."""
    centres = found.boxes[:, :2]
    found = found[np.flatnonzero(((centres > 0) & (centres < size)).all(axis=1))]
    if oriented:
        return found
    return replace(found, boxes=from_xyxy(to_xyxy(found.boxes).clip(0, [*size, *size])))

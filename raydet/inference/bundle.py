"""A loaded bundle: from pixels to fused boxes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from raydet.boxes import Detections
from raydet.data.pixels.images import Pixels, as_file, read_image
from raydet.data.pixels.levels import Levels
from raydet.ensemble import Fusion
from raydet.errors import UserError
from raydet.inference.member import Member
from raydet.inference.result import Prediction
from raydet.views import split_key

Picture = Pixels | Image.Image | Path | str | bytes

AT_ONCE = 4  # images of a list


@dataclass(frozen=True)
class Bundle:
    members: dict[str, Member]
    fusion: Fusion
    streams: int = 1  # how many threads may predict at once

    @property
    def views(self) -> dict[str, Member]:
        """What the fusion asks for, by its names: the members, each through one or more views."""
        parts = {key: split_key(key) for key in self.fusion.members}
        return {key: self.members[member].viewed(view) for key, (member, view) in parts.items()}

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.fusion.classes)

    @property
    def levels(self) -> Levels:
        return next(iter(self.members.values())).spec.levels

    def read(self, source: Path | bytes) -> Pixels:
        """Decode an image as the training images were."""
        return read_image(source, self.levels)

    @overload
    def predict(self, image: Picture, min_score: float | None = None) -> Prediction: ...
    @overload
    def predict(
        self, image: list[Any] | tuple[Any, ...], min_score: float | None = None
    ) -> list[Prediction]: ...

    def predict(self, image: Any, min_score: float | None = None) -> Prediction | list[Prediction]:
        """Fused boxes above the operating thresholds or `min_score`, for an image or for each of a list.

        An image is a file, a file's bytes, a PIL image, or an RGB uint8 array of (height, width, 3).
        """
        if not isinstance(image, list | tuple):
            return self.predict([image], min_score)[0]
        readers, results = list(map(self._reader, image)), []
        for start in range(0, len(readers), AT_ONCE):
            some = readers[start : start + AT_ONCE]
            for read, found in zip(
                some, self.predict_batch([read() for read in some], min_score), strict=True
            ):
                results.append(
                    Prediction(
                        **vars(found), classes=self.classes, oriented=self.fusion.oriented, pixels=read
                    )
                )
        return results

    def _reader(self, image: Picture) -> Callable[[], Pixels]:
        if isinstance(image, Image.Image):
            return partial(np.asarray, read_image(as_file(image), self.levels))
        if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,):
            return partial(np.asarray, image)
        if isinstance(image, bytes | str | os.PathLike):
            return partial(
                read_image, image if isinstance(image, bytes) else Path(image).absolute(), self.levels
            )
        kind = (
            f"an array of {image.dtype} {image.shape}"
            if isinstance(image, np.ndarray)
            else f"a {type(image).__name__}"
        )
        raise UserError(
            f"Cannot predict on {kind}. Give a file, a PIL image, "
            "an RGB uint8 array of (height, width, 3), or a list of those."
        )

    def predict_batch(self, images: Sequence[Pixels], min_score: float | None = None) -> list[Detections]:
        if not images:
            return []
        found = self.raw(images, self.fusion.least_raw(min_score))
        return [self.fusion.operating(fused, min_score) for fused in self.fusion.apply_all(found)]

    def raw(self, images: Sequence[Pixels], least: float = 0) -> dict[str, list[Detections]]:
        """Each view's boxes for each image, uncalibrated. Those under `least` may be missing."""
        return {key: member.above(least).predict_batch(images) for key, member in self.views.items()}

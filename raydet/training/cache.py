"""What a training keeps so as not to decode its images again: resized ones in memory, tiled ones on disk."""

import os
import shutil
import tempfile
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np

from raydet.boxes import Floats, Ints
from raydet.data.dataset import Sample
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.tiles import cut
from raydet.storage import cache_folder

Resized = tuple[Pixels, Floats]  # with the resizing's matrix

MEMORY_BYTES = 1 << 29  # in each process
DISK_SHARE = 0.5  # of the space that was free at first


class Cache:
    """It never drops an image for another: under a shuffle, that would gain nothing."""

    def __init__(self, room: int = MEMORY_BYTES) -> None:
        self.held: dict[Hashable, Resized] = {}
        self.room = room

    def get(self, key: Hashable, make: Callable[[], Resized]) -> Resized:
        if key in self.held:
            return self.held[key]
        made = make()
        if made[0].nbytes <= self.room:
            self.held[key], self.room = made, self.room - made[0].nbytes
        return made


class Decoded:
    """The pixels of large images in one file, from which a tile is read without decoding its image again.

    The file has no name, so not even a kill leaves it behind. Each image has a fixed place in it, which
    begins with a byte that says whether it is filled, so forked loaders share it without a lock.
    """

    def __init__(self, samples: Sequence[Sample] = ()) -> None:
        sizes = {sample.name: 1 + 3 * sample.size[0] * sample.size[1] for sample in samples if sample.size}
        self.places: dict[str, int] = {}
        if sizes:
            with suppress(OSError):  # with nowhere to write, every tile decodes its image
                self.folder = cache_folder().parent  # the temporary folder may be in memory
                self.folder.mkdir(parents=True, exist_ok=True)
                self.file = tempfile.TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115
                self.spared = (1 - DISK_SHARE) * shutil.disk_usage(self.folder).free
                self.places = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))

    def close(self) -> None:
        if self.places:
            self.file.close()

    def tile(self, sample: Sample, window: Ints, decode: Callable[[], Pixels]) -> Pixels:
        place = self.places.get(sample.name)
        if place is not None and sample.size and os.pread(self.file.fileno(), 1, place) == b"\1":
            return self._read(place + 1, sample.size[0], window)
        image = decode()
        if place is not None and image.shape[1::-1] == sample.size:
            with suppress(OSError):
                self._write(place, np.ascontiguousarray(image))
        return cut(image, window).copy()

    def _write(self, place: int, image: Pixels) -> None:
        has_room = shutil.disk_usage(self.folder).free - image.nbytes > self.spared
        if has_room and os.pwrite(self.file.fileno(), image.data, place + 1) == image.nbytes:
            os.pwrite(self.file.fileno(), b"\1", place)

    def _read(self, start: int, width: int, window: Ints) -> Pixels:
        left, top, right, bottom = window.tolist()
        tile, file = np.empty((bottom - top, right - left, 3), dtype=np.uint8), self.file.fileno()
        for y, row in enumerate(tile, top):
            os.preadv(file, [row.data], start + 3 * (y * width + left))
        return tile

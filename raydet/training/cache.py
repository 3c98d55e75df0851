"""What a training keeps so as not to decode its images again: resized ones in memory, tiled ones on disk."""

import os
import shutil
import tempfile
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise

import numpy as np

from raydet.boxes import Floats, Ints
from raydet.data.dataset import Sample
from raydet.data.pixels.images import Pixels
from raydet.data.pixels.tiles import cut
from raydet.errors import UserError
from raydet.storage import cache_folder

Resized = tuple[Pixels, Floats]  # with the resizing's matrix

MEMORY_BYTES = 1 << 29  # in each process
DISK_SHARE = 0.5  # of the space that was free at first
DISK_GB = 20  # for each worker


def disk_room() -> float:
    """The most bytes of decoded images that a worker keeps."""
    try:
        return 1e9 * float(os.environ.get("RAYDET_TILE_CACHE_GB") or DISK_GB)
    except ValueError:
        raise UserError("RAYDET_TILE_CACHE_GB is not a number. Give one, such as 20.") from None


def local_room() -> float:
    """`disk_room`, as far as this machine's disk has it."""
    folder = next(one for one in cache_folder().absolute().parents if one.exists())
    free = shutil.disk_usage(folder).free if os.access(folder, os.W_OK) else 0
    return min(disk_room(), DISK_SHARE * free)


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
    begins with a byte that says whether it is filled, so forked loaders share it without a lock. The file's
    own first byte says that it was given up, after a write failed.
    """

    def __init__(self, samples: Sequence[Sample] = ()) -> None:
        sizes = {sample.name: 1 + 3 * sample.size[0] * sample.size[1] for sample in samples if sample.size}
        self.places: dict[str, int] = {}
        if sizes and disk_room():
            with suppress(OSError):  # with nowhere to write, every tile decodes its image
                self.folder = cache_folder().parent  # the temporary folder may be in memory
                self.folder.mkdir(parents=True, exist_ok=True)
                self.file = tempfile.TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115
                self.spared = (1 - DISK_SHARE) * shutil.disk_usage(self.folder).free
                os.pwrite(self.file.fileno(), b"\0", 0)
                spans = zip(sizes, pairwise(accumulate(sizes.values(), initial=1)), strict=True)
                self.places = {name: start for name, (start, end) in spans if end <= disk_room()}

    def close(self) -> None:
        if hasattr(self, "file"):
            self.file.close()

    def tile(self, sample: Sample, window: Ints, decode: Callable[[], Pixels]) -> Pixels:
        place = self.places.get(sample.name)
        if place is not None and sample.size and self._is_set(place):
            tile = self._read(place + 1, sample.size[0], window)
            if not self._is_set(0):  # asked last, as another loader may give the file up during the read
                return tile
        image = decode()
        if place is not None and image.shape[1::-1] == sample.size and not self._is_set(0):
            with suppress(OSError):
                self._write(place, np.ascontiguousarray(image))
        return cut(image, window).copy()

    def _is_set(self, place: int) -> bool:
        return os.pread(self.file.fileno(), 1, place) == b"\1"

    def _write(self, place: int, image: Pixels) -> None:
        file = self.file.fileno()
        if shutil.disk_usage(self.folder).free - image.nbytes <= self.spared:
            return
        with suppress(OSError):
            if os.pwrite(file, image.data, place + 1) == image.nbytes and os.pwrite(file, b"\1", place):
                return
        os.pwrite(file, b"\1", 0)  # a quota is reached, and checkpoints need the space more
        os.ftruncate(file, 1)

    def _read(self, start: int, width: int, window: Ints) -> Pixels:
        left, top, right, bottom = window.tolist()
        tile, file = np.empty((bottom - top, right - left, 3), dtype=np.uint8), self.file.fileno()
        for y, row in enumerate(tile, top):
            os.preadv(file, [row.data], start + 3 * (y * width + left))
        return tile

"""Which requests the ingress takes on. What would not fit, or not finish in time, is refused at once."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from fastapi import HTTPException

from raydet.data.pixels.images import MAX_PIXELS, ImageTooLargeError, stored_size
from raydet.data.pixels.resize import MIN_SIDE, Resize
from raydet.data.pixels.tiles import Tiling, windows
from raydet.errors import UserError
from raydet.serving.schemas import Upload

MAX_IMAGES = 16
CLIENT_LEFT = 499  # the status that nginx and Serve count it under

Size = tuple[int, int]  # width, height


def unavailable(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause} Try again shortly.", {"Retry-After": "2"})


def bad_image(upload: Upload, error: UserError) -> HTTPException:
    status = 413 if isinstance(error, ImageTooLargeError) else 400
    return HTTPException(status, f"{upload.name or 'the image'}: {str(error).removeprefix('the image: ')}")


def size_of(upload: Upload) -> Size:
    """From the header alone."""
    try:
        return stored_size(upload.content)
    except UserError as error:
        raise bad_image(upload, error) from None


class Pending:
    """The images in progress, over all bundles. Their limits bound the memory."""

    def __init__(self) -> None:
        self.images = self.pixels = 0

    @contextmanager
    def adding(self, sizes: Sequence[Size], max_pending: int) -> Iterator[None]:
        """Count these images as in progress, or refuse them."""
        pixels, most = sum(width * height for width, height in sizes), min(MAX_IMAGES, max_pending)
        if len(sizes) > most or pixels > MAX_PIXELS:
            raise HTTPException(413, f"Send at most {most} images and {MAX_PIXELS:,} pixels at a time.")
        # Twice the largest request, so that it leaves room for others.
        if self.images + len(sizes) > max_pending or self.pixels + pixels > 2 * MAX_PIXELS:
            raise unavailable("The server is full.")
        self.images, self.pixels = self.images + len(sizes), self.pixels + pixels
        try:
            yield
        finally:
            self.images, self.pixels = self.images - len(sizes), self.pixels - pixels


class Pace:
    """How long a member would take over new images. It takes a tile from each image in progress in turn.

    Work is counted in whole tiles. An image that is not cut counts as one.
    """

    def __init__(self, tiling: Tiling | None, resize: Resize, replicas: int) -> None:
        self.tiling, self.resize, self.replicas = tiling, resize, replicas
        self.in_progress: list[float] = []  # each image's work
        self.best = 0.0  # the fewest seconds that a replica has taken over a blank tile
        self.recent = 0.0  # seconds for a tile, as the answers of late have shown

    def work(self, size: Size) -> float:
        grid = windows(self.tiling, *size)
        if self.tiling is None or len(grid) == 1:
            return 1
        share = float(grid[0, 2:].prod()) / self.tiling.size**2  # a strip's tiles are thin
        side = min(self.tiling.size * self.resize.zoom, self.resize.max_side)
        least = min(MIN_SIDE / side, 1)  # but padded, once resized
        return max(len(grid) * max(share, least), 1)

    def at_best(self, sizes: Sequence[Size]) -> float:
        """Seconds for the images that need cutting, if the member had nothing else to do."""
        cut = [work for work in map(self.work, sizes) if work > 1]
        return self.best * max([*cut, sum(cut) / self.replicas])

    def at_present(self, sizes: Sequence[Size]) -> float:
        """Seconds for these images, beside those in progress."""
        new = list(map(self.work, sizes))
        seconds = max(self.recent, self.best / self.replicas) if max(new) > 1 else self.recent
        return seconds * (sum(new) + self.turns(max(new)))

    def turns(self, work: float) -> float:
        """The tiles of the images in progress that are done by the time that one of `work` is."""
        return sum(min(work, other) for other in self.in_progress)

    def note(self, seconds: float, turns: float) -> None:
        """Learn from an answer that took `seconds`, in which the member did `turns` tiles."""
        self.recent += 0.2 * (seconds / max(turns, 1) - self.recent)

    @contextmanager
    def counting(self, sizes: Sequence[Size]) -> Iterator[list[float]]:
        """Count these images as in progress, and yield the `turns` of each."""
        new = list(map(self.work, sizes))
        self.in_progress += new
        try:
            yield list(map(self.turns, new))
        finally:
            for work in new:
                self.in_progress.remove(work)


def check_deadline(paces: Collection[Pace], sizes: Sequence[Size], deadline: float) -> None:
    """Refuse images that some member would not finish in time: even alone (413), or at present (503)."""
    if (seconds := max(pace.at_best(sizes) for pace in paces)) > deadline:
        raise HTTPException(
            413,
            f"So many tiles would take about {math.ceil(seconds)} s, and the deadline is {deadline:g} s. "
            "Send smaller or fewer images, raise serve.deadline, or use `raydet predict`.",
        )
    if any(pace.in_progress and pace.at_present(sizes) > 0.75 * deadline for pace in paces):
        raise unavailable("The server is full.")

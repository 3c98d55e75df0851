"""How long a member would take over new images. It takes a tile from each image in progress in turn."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from raydet.data.pixels.resize import MIN_SIDE, Resize
from raydet.data.pixels.tiles import Tiling, windows

Size = tuple[int, int]  # width, height


class Pace:
    """Work is counted in whole tiles. An image that is not cut counts as one."""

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
    def counting(self, sizes: Sequence[Size]) -> Iterator[None]:
        """Count these images as in progress."""
        new = list(map(self.work, sizes))
        self.in_progress += new
        try:
            yield
        finally:
            for work in new:
                self.in_progress.remove(work)

"""An epoch's batches. Seed, epoch and position decide every view, whatever the workers or restarts."""

import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch.utils.data import DataLoader

from raydet.boxes import Detections, Ints
from raydet.config import TrainConfig
from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.augment import Labelled, augment
from raydet.data.pixels.crowds import without_crowds
from raydet.data.pixels.images import Pixels, read_image
from raydet.data.pixels.levels import Levels
from raydet.data.pixels.resize import Resize, stack
from raydet.data.pixels.tiles import Tiling, for_training, objects_in, windows
from raydet.training.cache import Cache, Decoded, Resized

Batch = tuple[torch.Tensor, list[Detections]]
Item = tuple[Sample, Ints | None]  # an image, or a tile of it
Mistakes = Mapping[str, Detections]  # the boxes that were found on empty images, by their names

DECOY = -1  # the label of a mistake, which draws crops to itself as an object does
SMALL_MISTAKE = 0.02  # the score that an image is taken to have at least, so that none is never shown


class Epoch(torch.utils.data.Dataset[Batch]):
    """One worker's share of each batch. Every image is shown, and the last batch is filled with repeats.

    With `config.empty_share`, only some empty images are shown, and those with `mistakes` most often.
    Epochs that are given one `cache` keep the first resized images in it, and read tiles from `decoded`.
    """

    def __init__(
        self,
        dataset: Dataset,
        resize: Resize,
        config: TrainConfig,
        epoch: int,
        rank: int = 0,
        workers: int = 1,
        tiling: Tiling | None = None,
        levels: Levels = None,
        mistakes: Mapping[str, Detections] = {},
        cache: Cache | None = None,
        decoded: Decoded | None = None,
    ) -> None:
        self.dataset, self.resize, self.config, self.epoch = dataset, resize, config, epoch
        rng = np.random.default_rng([config.seed, epoch])
        self.levels, self.items = levels, _shown(_items(dataset, tiling, rng), config, mistakes, rng)
        self.mistakes, self.cache, self.decoded = mistakes, cache or Cache(), decoded or Decoded()
        self.order = rng.permutation(len(self.items))
        steps = math.ceil(len(self.items) / config.batch_size)
        self.positions = np.arange(steps * config.batch_size).reshape(steps, workers, -1)[:, rank]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, step: int) -> Batch:
        images, targets = zip(*map(self._view, self.positions[step]), strict=True)
        return torch.from_numpy(stack(images)), list(targets)

    def _view(self, position: int) -> Labelled:
        rng = np.random.default_rng([self.config.seed, self.epoch, position + 1])
        first = self._read(self.order[position % len(self.order)])
        image, objects = augment(
            first, lambda: self._read(rng.choice(self.order)), self.config.augment, self.dataset.oriented, rng
        )
        return image, objects[objects.labels != DECOY]

    def _read(self, index: int) -> Labelled:
        sample, window = self.items[index]
        key = sample.name, None if window is None else window.tobytes()
        image, matrix = self.cache.get(key, lambda: self._resized(sample, window))
        objects = sample.objects[~sample.objects.crowd]
        if mistakes := self.mistakes.get(sample.name):
            objects = replace(mistakes, labels=np.full(len(mistakes), DECOY))
        return image, (objects if window is None else objects_in(objects, window)).transform(matrix)

    def _resized(self, sample: Sample, window: Ints | None) -> Resized:
        def decode() -> Pixels:
            assert sample.path, "checked before training"
            return without_crowds(read_image(sample.path, self.levels), sample.objects)[0]

        return self.resize.apply(decode() if window is None else self.decoded.tile(sample, window, decode))


def stream(
    epoch: Callable[[int], Epoch], numbers: range, device: torch.device
) -> Generator[Batch, None, None]:
    """The batches of the epochs with these `numbers`, one epoch after another.

    Beside a GPU, spare cores prepare them ahead, across the ends of epochs too: starting such processes takes
    as long as ten steps. Without one, the network needs every core.
    """
    gpu = device.type == "cuda"
    helpers = min(torch.get_num_threads() - 1, 8) if gpu else 0
    yield from DataLoader(
        _Epochs(epoch, numbers),
        batch_size=None,
        num_workers=helpers,
        pin_memory=gpu,
        multiprocessing_context="fork" if helpers else None,  # they inherit the file of decoded images
    )


class _Epochs(torch.utils.data.Dataset[Batch]):
    """Equally long epochs as one, of which only the current one is held."""

    def __init__(self, epoch: Callable[[int], Epoch], numbers: range) -> None:
        self.epoch, self.numbers, self.current = epoch, numbers, epoch(numbers.start)

    def __len__(self) -> int:
        return len(self.numbers) * len(self.current)

    def __getitem__(self, index: int) -> Batch:
        place, step = divmod(index, len(self.current))
        if self.current.epoch != self.numbers[place]:
            self.current = self.epoch(self.numbers[place])
        return self.current[step]


def tiled(dataset: Dataset, tiling: Tiling | None) -> list[Sample]:
    """The images that are cut into several tiles."""
    return [one for one in dataset.samples if tiling and one.size and max(one.size) > tiling.size]


def _items(dataset: Dataset, tiling: Tiling | None, rng: np.random.Generator) -> list[Item]:
    """Whole images, or tiles of them. Their number does not depend on `rng`."""
    if tiling is None:
        return [(sample, None) for sample in dataset.samples]
    items: list[Item] = []
    for sample in dataset.samples:
        assert sample.size, "measured before training"
        items += [(sample, tile) for tile in for_training(sample.objects, windows(tiling, *sample.size), rng)]
    return items


def _shown(
    items: list[Item], config: TrainConfig, mistakes: Mistakes, rng: np.random.Generator
) -> list[Item]:
    """The items of images with objects, and as many of the others as `config.empty_share` allows."""
    if config.empty_share is None:
        return items
    busy, empty = (
        [one for one in items if len(one[0].objects)],
        [one for one in items if not len(one[0].objects)],
    )
    count = round(len(busy) * config.empty_share / (1 - config.empty_share))
    if count >= len(empty):
        return items
    worst = (mistakes.get(sample.name, Detections.of()).scores.max(initial=0) for sample, _ in empty)
    odds = SMALL_MISTAKE + np.fromiter(worst, float)
    return busy + [
        empty[index] for index in rng.choice(len(empty), count, replace=False, p=odds / odds.sum())
    ]


def steps_per_epoch(dataset: Dataset, config: TrainConfig, tiling: Tiling | None = None) -> int:
    rng = np.random.default_rng(0)
    return math.ceil(len(_shown(_items(dataset, tiling, rng), config, {}, rng)) / config.batch_size)

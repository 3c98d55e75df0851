"""An epoch's batches. Seed, epoch and position decide every view, whatever the workers or restarts."""

import math
from collections.abc import Callable, Generator

import numpy as np
import torch
from torch.utils.data import DataLoader

from raydet.boxes import Detections, Ints
from raydet.config import TrainConfig
from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.augment import Labelled, augment
from raydet.data.pixels.crowds import without_crowds
from raydet.data.pixels.images import read_image
from raydet.data.pixels.levels import Levels
from raydet.data.pixels.resize import Resize, stack
from raydet.data.pixels.tiles import Tiling, cut, for_training, objects_in, windows

Batch = tuple[torch.Tensor, list[Detections]]


class Epoch(torch.utils.data.Dataset[Batch]):
    """One worker's share of each batch. Every image is shown, and the last batch is filled with repeats."""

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
    ) -> None:
        self.dataset, self.resize, self.config, self.epoch = dataset, resize, config, epoch
        rng = np.random.default_rng([config.seed, epoch])
        self.levels, self.items = levels, _items(dataset, tiling, rng)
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
        return augment(
            first, lambda: self._read(rng.choice(self.order)), self.config.augment, self.dataset.oriented, rng
        )

    def _read(self, index: int) -> Labelled:
        sample, window = self.items[index]
        assert sample.path, "checked before training"
        image, objects = without_crowds(read_image(sample.path, self.levels), sample.objects)
        if window is not None:
            image, objects = cut(image, window), objects_in(objects, window)
        image, matrix = self.resize.apply(image)
        return image, objects.transform(matrix)


def stream(
    epoch: Callable[[int], Epoch], numbers: range, device: torch.device
) -> Generator[Batch, None, None]:
    """The batches of the epochs with these `numbers`, one epoch after another.

    Beside a GPU, spare cores prepare them ahead, across the ends of epochs too: starting such processes takes
    as long as ten steps. Without one, the network needs every core.
    """
    gpu = device.type == "cuda"
    helpers = min(torch.get_num_threads() - 1, 8) if gpu else 0
    yield from DataLoader(_Epochs(epoch, numbers), batch_size=None, num_workers=helpers, pin_memory=gpu)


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


def _items(
    dataset: Dataset, tiling: Tiling | None, rng: np.random.Generator
) -> list[tuple[Sample, Ints | None]]:
    """Whole images, or tiles of them. Their number does not depend on `rng`."""
    if tiling is None:
        return [(sample, None) for sample in dataset.samples]
    items: list[tuple[Sample, Ints | None]] = []
    for sample in dataset.samples:
        assert sample.size, "measured before training"
        items += [(sample, tile) for tile in for_training(sample.objects, windows(tiling, *sample.size), rng)]
    return items


def steps_per_epoch(dataset: Dataset, config: TrainConfig, tiling: Tiling | None = None) -> int:
    return math.ceil(len(_items(dataset, tiling, np.random.default_rng(0))) / config.batch_size)

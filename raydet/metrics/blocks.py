"""Blocks of images that are alike, which cross-validation and the bootstrap never part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from raydet.boxes import Ints
from raydet.data.dataset import Sample

FOLDS = 5
RUNS = 20


@dataclass(frozen=True, eq=False)
class Blocks:
    index: Ints  # each image's block
    folds: Ints  # and its fold
    description: str  # such as "12 groups"

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        """The groups, if there are five or more. Otherwise runs of neighbouring frames, by name."""
        if len({sample.group for sample in samples} - {None}) >= FOLDS:
            # An image without a group is a group of its own.
            keys = [f"+{sample.group}" if sample.group else f"-{sample.name}" for sample in samples]
            _, index, sizes = np.unique(keys, return_inverse=True, return_counts=True)
            return cls(index, _balanced(sizes)[index], f"{len(sizes)} groups")
        order = sorted(range(len(samples)), key=lambda i: (samples[i].group or "", _natural(samples[i].name)))
        runs = min(RUNS, len(samples))
        index = np.argsort(order) * runs // len(samples)
        return cls(index, index * min(FOLDS, runs) // runs, f"{runs} runs of neighbouring frames")

    def __len__(self) -> int:
        return int(self.index.max()) + 1


def _natural(name: str) -> list[str | int]:
    """Sorts frame9 before frame10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _balanced(sizes: Ints) -> Ints:
    """Each group's fold: the largest first, each to the fold that is smallest so far."""
    folds, totals = np.empty_like(sizes), np.zeros(FOLDS)
    for group in np.argsort(-sizes, kind="stable"):
        folds[group] = totals.argmin()
        totals[folds[group]] += sizes[group]
    return folds

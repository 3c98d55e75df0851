"""Blocks of images that are alike, which cross-validation and the bootstrap never part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from raydet.boxes import Floats, Ints
from raydet.data.dataset import Sample
from raydet.metrics.stack import Stack

FOLDS = 5
RUNS = 20
MOST_OBJECTS = 0.75  # a fit without a group that holds a larger share has too little to learn from
DIGITS = 9  # sums are rounded, so that the order of images and classes settles no tie


@dataclass(frozen=True, eq=False)
class Blocks:
    index: Ints  # each image's block
    folds: Ints  # and its fold
    description: str  # such as "12 groups"

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        """The groups, if there are five or more and the objects are spread over them. Otherwise runs of
        neighbouring frames, by name. Each fold gets as even a share of the images and classes as they allow.

        A group of one image is the same as none.
        """
        order = sorted(range(len(samples)), key=lambda i: (_natural(samples[i].name), samples[i].name))
        ordered = [samples[i] for i in order]
        groups, counts = _groups(ordered), _counts(ordered)
        shares = counts / counts.sum(axis=0)
        objects = np.bincount(groups, counts[:, 1:].sum(axis=1))
        many = np.count_nonzero(np.bincount(groups) > 1) >= FOLDS
        if many and objects.max() <= MOST_OBJECTS * objects.sum():
            index, kind = groups, "groups"
        else:
            index, kind = _runs(groups, shares), "runs of neighbouring frames"
        folds, back = _folds(index, shares)[index], np.argsort(order)
        return cls(index[back], folds[back], f"{index.max() + 1} {kind}")

    def __len__(self) -> int:
        return int(self.index.max()) + 1


def _natural(name: str) -> list[str | int]:
    """Sorts frame9 before frame10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _groups(samples: Sequence[Sample]) -> Ints:
    """Each image's group, numbered as they first appear."""
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(one.group or row, len(numbers)) for row, one in enumerate(samples)])


def _counts(samples: Sequence[Sample]) -> Floats:
    """A row for each image: 1, then its objects of each class that has any."""
    objects = Stack.of([sample.objects for sample in samples])
    objects = objects[~objects.boxes.difficult]
    classes, labels = np.unique(objects.boxes.labels, return_inverse=True)
    counts = np.zeros((len(samples), 1 + len(classes)))
    counts[:, 0] = 1
    np.add.at(counts, (objects.images, 1 + labels), 1)
    return counts


def _runs(groups: Ints, shares: Floats) -> Ints:
    """Each image's run. Runs weigh about the same, and only a group that would overfill a fold is cut."""
    # The classes together weigh as much as the images, so runs are short where objects crowd.
    weights = shares[:, 0] + shares[:, 1:].sum(axis=1) / max(shares.shape[1] - 1, 1)
    weights /= weights.sum()
    order = np.argsort(groups, kind="stable")
    middles = np.empty(len(order))
    middles[order] = weights[order].cumsum() - weights[order] / 2
    small = (np.bincount(groups, weights).round(DIGITS) <= 1 / FOLDS)[groups]
    middles[small] = (np.bincount(groups, middles) / np.bincount(groups))[groups][small]
    return np.unique((middles * RUNS).round(DIGITS).astype(int), return_inverse=True)[1]


def _folds(index: Ints, shares: Floats) -> Ints:
    """Each block's fold: the largest first, each to the fold that has least so far of what it brings."""
    blocks = np.zeros((index.max() + 1, shares.shape[1]))
    np.add.at(blocks, index, shares)
    folds, totals = np.empty(len(blocks), dtype=np.int64), np.zeros((FOLDS, shares.shape[1]))
    for block in np.argsort(-blocks.max(axis=1).round(DIGITS), kind="stable"):
        folds[block] = (totals @ blocks[block] / blocks[block].max()).round(DIGITS).argmin()
        totals[folds[block]] += blocks[block]
    return folds

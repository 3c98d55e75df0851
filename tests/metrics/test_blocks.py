from dataclasses import replace

import numpy as np
import pytest

from raydet.boxes import Detections
from raydet.data.dataset import Sample
from raydet.metrics.blocks import Blocks


def samples(groups, labels=None):
    """Each image has one object of its label, or none for -1."""
    labels = [-1] * len(groups) if labels is None else labels
    return [
        Sample(f"frame{i}", Detections.of([[9, 9, 5, 5, 0]] * int(label >= 0), label), group=group)
        for i, (group, label) in enumerate(zip(groups, labels, strict=True))
    ]


def is_whole(groups, parts):
    pairs = {(group, part) for group, part in zip(groups, parts, strict=True) if group}
    return len(pairs) == len({*groups} - {None})


def test_folds_keep_groups_together_and_balance():
    groups = [*"aaaabbccddeeffgg", None]
    blocks = Blocks.of(samples(groups))
    assert blocks.description == "8 groups"
    assert is_whole(groups, blocks.folds)
    assert sorted(np.bincount(blocks.folds)) == [2, 3, 4, 4, 4]


def test_few_large_groups_give_runs_of_neighbours():
    blocks = Blocks.of(samples(["a"] * 50 + ["b"] * 50)[::-1])
    assert blocks.description == "20 runs of neighbouring frames"
    assert blocks.index[::-1].tolist() == [i // 5 for i in range(100)]
    assert np.bincount(blocks.folds).tolist() == [20] * 5


def test_runs_keep_small_groups_together():
    groups = [None] * 100
    groups[3:97:13], groups[4:8] = ["a"] * 8, ["b"] * 4
    assert is_whole(groups, Blocks.of(samples(groups)).index)


@pytest.mark.parametrize(
    "groups",
    [
        [None] * 200,
        [str(i // 2) for i in range(200)],
        ["faults"] * 30 + [f"clean{i % 6}" for i in range(170)],
    ],
    ids=["no groups", "pairs", "one group has every object"],
)
def test_objects_and_classes_that_sort_together_are_spread(groups):
    labels = np.array([0] * 20 + [1] * 10 + [-1] * 170)
    blocks = Blocks.of(samples(groups, labels))
    assert len(set(blocks.index[labels >= 0])) >= 10
    for label in (0, 1):
        shares = np.bincount(blocks.folds[labels == label], minlength=5) / (labels == label).sum()
        assert 0.1 <= shares.min() <= shares.max() <= 0.3


@pytest.mark.parametrize("seed", range(20))
def test_blocks_ignore_the_order_of_images_and_classes_and_groups_of_one(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 80)
    groups = [str(rng.integers(1 + seed)) if rng.random() < 0.3 else None for _ in range(count)]
    labels, order = rng.integers(-1, 3, count), rng.permutation(count)
    first = Blocks.of(samples(groups, labels))
    other = samples(groups, np.where(labels < 0, -1, 2 - labels))
    second = Blocks.of([replace(other[i], group=other[i].group or other[i].name) for i in order])
    assert first.description == second.description
    assert first.index[order].tolist() == second.index.tolist()
    assert first.folds[order].tolist() == second.folds.tolist()

"""How much of a gain in mAP50 could be the luck of the images."""

from collections.abc import Sequence

import numpy as np

from raydet.boxes import Detections, Floats, Ints
from raydet.metrics.blocks import Blocks
from raydet.metrics.matching import match_stacks
from raydet.metrics.stack import Stack

RESAMPLES = 1000
STEPS = 100  # of a curve, for all draws at once: a longer one takes fewer draws at a time


def gain_interval(
    truth: Sequence[Detections], new: Sequence[Detections], old: Sequence[Detections], blocks: Blocks
) -> tuple[float, float] | None:
    """The 95% percentile interval of `new`'s mAP50 less `old`'s, with both on the same resampled blocks.

    None if there is only one block to draw.
    """
    if len(blocks) < 2:
        return None
    draws = np.random.default_rng(0).multinomial(len(blocks), [1 / len(blocks)] * len(blocks), RESAMPLES)
    gains = resampled_map50(truth, new, blocks.index, draws) - resampled_map50(
        truth, old, blocks.index, draws
    )
    low, high = np.percentile(gains, [2.5, 97.5])
    return float(low), float(high)


def resampled_map50(
    truth: Sequence[Detections], found: Sequence[Detections], block_of: Ints, draws: Ints
) -> Floats:
    """The mAP50 for each row of `draws`, which says how often each block is taken."""
    objects, boxes = Stack.of(truth), Stack.of(found)
    matches, wanted = match_stacks(objects, boxes), objects[~objects.boxes.difficult]
    total, classes, blocks = np.zeros(len(draws)), np.zeros(len(draws)), draws.shape[1]
    for label in np.unique(wanted.boxes.labels):
        counts = draws @ np.bincount(block_of[wanted.images[wanted.boxes.labels == label]], minlength=blocks)
        own = matches.of_class(label)
        true, counted = own.outcomes(0.5)
        # Recall only moves at the scores of true detections, so the others are counted at the next of those.
        steps = np.unique(-own.scores[true])
        cells = np.searchsorted(steps, -own.scores) * blocks + block_of[boxes.images[own.rows]]
        by_block: Floats = np.stack(
            [
                np.bincount(cells, rows, (len(steps) + 1) * blocks).reshape(-1, blocks)[:-1].T
                for rows in (true, counted)
            ]
        )
        areas = [_areas(part, by_block) for part in np.array_split(draws, len(steps) // STEPS + 1)]
        total += np.concatenate(areas) / np.maximum(counts, 1)
        classes += counts > 0
    return total / np.maximum(classes, 1)


def _areas(draws: Ints, by_block: Floats) -> Floats:
    """Each draw's AP times its objects, from the (2, blocks, steps) true and counted detections."""
    hits, tried = draws @ by_block
    precision = hits.cumsum(axis=1) / np.maximum(tried.cumsum(axis=1), 1)
    return (hits[:, ::-1] * np.maximum.accumulate(precision[:, ::-1], axis=1)).sum(axis=1)

"""Weighted boxes fusion (Solovyev et al., 2021) on rotated boxes."""

from typing import Literal

import numpy as np
from pydantic import Field

from raydet.boxes import Floats, Ints
from raydet.boxes.overlap import kernel, pair_iou, set_frame
from raydet.config import Section
from raydet.ensemble.calibrators import clip
from raydet.ensemble.pool import Pool, add_box
from raydet.metrics.stack import Stack


class Wbf(Section):
    """Best first, each box joins the cluster whose mean it overlaps most, if that is by more than `iou`.

    A cluster scores the mean of its boxes, lowered in proportion if they are fewer than the members.
    """

    kind: Literal["wbf"] = "wbf"
    iou: float = Field(0.55, gt=0, le=1)

    def __call__(self, pool: Pool) -> Stack:
        owners, sums = _clusters(pool, self.iou)
        leaders, cluster, sizes = np.unique(owners, return_inverse=True, return_counts=True)
        agreement = np.minimum(sizes, len(pool.weights)) / pool.weights.sum()
        return pool.averaged(leaders, sums).scored(
            clip(np.bincount(cluster, pool.scores) / sizes * agreement)
        )


def majority(pool: Pool, iou: float) -> Stack:
    """WBF's boxes, each with the score that half of the members give it, or their mean if that is higher.

    Such scores pass a threshold about as often as one member's do. A mean alone needs all to be sure.
    """
    owners, sums = _clusters(pool, float(iou))
    leaders, cluster = np.unique(owners, return_inverse=True)
    votes = np.zeros((len(leaders), len(pool.weights)))
    np.maximum.at(votes, (cluster, pool.members), pool.scores)
    middle = np.sort(votes, axis=1)[:, len(pool.weights) // 2]
    return pool.averaged(leaders, sums).scored(np.maximum(middle, votes.mean(axis=1)))


def _clusters(pool: Pool, iou: float) -> tuple[Ints, Floats]:
    """Each box's leader, and the leaders' sums."""
    (owners, leaders), sums = np.empty((2, len(pool.scores)), np.int64), np.zeros((len(pool.scores), 6))
    _gather(pool.frames.copy(), pool.boxes, pool.scores, pool.starts, iou, owners, leaders, sums)
    return owners, sums


@kernel
def _gather(
    rows: Floats,
    boxes: Floats,
    scores: Floats,
    starts: Ints,
    threshold: float,
    owners: Ints,
    leaders: Ints,
    sums: Floats,
) -> None:
    """A leader's entry in `rows` follows its cluster's mean. `leaders` is room to list those of one run."""
    for run in range(len(starts) - 1):
        count = 0
        for i in range(starts[run], starts[run + 1]):
            best, k = threshold, i
            for slot in range(count):
                overlap = pair_iou(rows, leaders[slot], rows, i, best)
                if overlap > best:
                    best, k = overlap, leaders[slot]
            owners[i] = k
            add_box(sums, boxes, k, i, scores[i])
            if k == i:
                leaders[count] = i
                count += 1
                continue
            total = sums[k, 5]
            cx, cy = boxes[k, 0] + sums[k, 0] / total, boxes[k, 1] + sums[k, 1] / total
            w, h = boxes[k, 2] + sums[k, 2] / total, boxes[k, 3] + sums[k, 3] / total
            set_frame(rows, k, cx, cy, w, h, boxes[k, 4] + sums[k, 4] / total)

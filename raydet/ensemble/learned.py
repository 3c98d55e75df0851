"""The learned fusion: cluster the boxes, average each cluster, and score it by a logistic regression."""

from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from raydet.boxes import Floats, Ints
from raydet.boxes.overlap import frames, kernel, pair_iou
from raydet.config import Section
from raydet.ensemble.logistic import fit_logistic, logit, sigmoid
from raydet.ensemble.pool import Pool, add_box
from raydet.metrics.calibration import MIN_SCORE
from raydet.metrics.matching import match_stacks
from raydet.metrics.stack import Stack

RIDGE = 50.0


class Learned(Section):
    """A cluster starts from its members' mean score. The regression corrects that, where val says so."""

    kind: Literal["learned"] = "learned"
    iou: float = Field(gt=0, le=1)
    trust: tuple[PositiveFloat, ...]  # each member's say in the mean box
    weights: tuple[float, ...]  # of the features, then the intercept

    @model_validator(mode="after")
    def _a_weight_per_feature(self) -> Self:
        if len(self.weights) != 3 * len(self.trust) + 5:
            raise ValueError("weights must number 3 for each member, and 5 more")
        return self

    @classmethod
    def fit(cls, pools: Iterable[Pool], truth: Stack, iou: float, trust: Floats) -> Self:
        """The target is the IoU of a cluster that is true at 0.5, so tight boxes rank above loose ones."""
        parts = []
        for pool in pools:
            clusters, features = _clusters(pool, iou, trust)
            targets = match_stacks(truth, clusters).row_targets(0.5)
            rows = np.vstack([features, logit(clusters.boxes.scores, MIN_SCORE), targets])
            parts.append(rows.compress(~np.isnan(targets), axis=1))
        table = np.hstack(parts)
        features, prior, targets = table[:-2], table[-2], table[-1]
        weights = (
            fit_logistic(features.T, targets, RIDGE, prior) if targets.any() else np.zeros(len(features) + 1)
        )
        return cls(iou=iou, trust=trust.tolist(), weights=tuple(weights))

    def __call__(self, pool: Pool) -> Stack:
        clusters, features = _clusters(pool, self.iou, np.array(self.trust))
        prior = logit(clusters.boxes.scores, MIN_SCORE)
        return clusters.scored(sigmoid(prior + self.weights[:-1] @ features + self.weights[-1]))


def _clusters(pool: Pool, iou: float, trust: Floats) -> tuple[Stack, Floats]:
    """Each cluster's mean box and mean score, and its column of features."""
    says = pool.scores * trust[pool.members]
    leaders: Ints = np.empty(len(says), np.int64)
    sums = np.zeros((len(says), 6))
    scores, overlaps = np.zeros((2, len(says), len(trust)))
    found = _gather(
        pool.frames,
        pool.boxes,
        pool.scores,
        says,
        pool.members,
        pool.starts,
        iou,
        leaders,
        sums,
        scores,
        overlaps,
    )
    leaders = leaders[:found]
    scores, overlaps = scores.take(leaders, axis=0), overlaps.take(leaders, axis=0)
    mean = scores.sum(axis=1) / pool.weights.sum()
    clusters = pool.averaged(leaders, sums).scored(mean)
    around = np.zeros((3, found))
    _surroundings(frames(clusters.boxes.boxes), mean, np.searchsorted(leaders, pool.starts), around)
    logs = np.log(np.vstack([scores.T, mean, around[2]]) + MIN_SCORE)
    return clusters, np.vstack([scores.T, overlaps.T, logs, around[:2]])


@kernel
def _gather(
    rows: Floats,
    boxes: Floats,
    scores: Floats,
    says: Floats,
    members: Ints,
    starts: Ints,
    iou: float,
    leaders: Ints,
    sums: Floats,
    best_scores: Floats,
    overlaps: Floats,
) -> int:
    """Best first, each box joins the leader that it overlaps most, or becomes one.

    Lists the `leaders`, and returns their number. Their rows get the `sums`, and each member's best score
    and that box's IoU.
    """
    found = 0
    for run in range(len(starts) - 1):
        first = found
        for i in range(starts[run], starts[run + 1]):
            best, leader = iou, i
            for slot in range(first, found):
                overlap = pair_iou(rows, leaders[slot], rows, i, best)
                if overlap > best:
                    best, leader = overlap, leaders[slot]
            if leader == i:
                leaders[found], best = i, 1.0
                found += 1
            add_box(sums, boxes, leader, i, says[i])
            if overlaps[leader, members[i]] == 0:
                best_scores[leader, members[i]], overlaps[leader, members[i]] = scores[i], best
    return found


@kernel
def _surroundings(rows: Floats, scores: Floats, starts: Ints, result: Floats) -> None:
    """Among the clusters of its image and class, each one's greatest IoU with a stronger one, the greatest
    product of such an IoU and that one's score, and the best score."""
    for run in range(len(starts) - 1):
        for i in range(starts[run], starts[run + 1]):
            most, product, best = 0.0, 0.0, 0.0
            for j in range(starts[run], starts[run + 1]):
                best = max(best, scores[j])
                if scores[j] > scores[i]:
                    overlap = pair_iou(rows, i, rows, j, min(most, product / scores[j]))
                    most, product = max(most, overlap), max(product, overlap * scores[j])
            result[0, i], result[1, i], result[2, i] = most, product, best

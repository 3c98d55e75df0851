"""Leaving out the many faint boxes that add nothing. With views they would multiply the fusion's work."""

from collections.abc import Mapping, Sequence

import numpy as np

from raydet.boxes import Detections, Ints
from raydet.data.dataset import Dataset
from raydet.ensemble.fusion import stacked
from raydet.metrics.curve import Curve
from raydet.metrics.matching import Matches, match_stacks, object_counts
from raydet.metrics.stack import Stack

ALWAYS_KEPT = 5000  # of a member's boxes on val: so few are quick to fuse
SPARED = 0.001  # of its mAP50
SEARCHED_PER_OBJECT = 3


def score_floors(dataset: Dataset, found: Mapping[str, Sequence[Detections]]) -> dict[str, float]:
    """For each member with many boxes, the raw score under which they add at most `SPARED` to its mAP50."""
    truth = Stack.of(dataset.truth)
    counts = object_counts(truth.boxes, len(dataset.classes))
    return {
        name: _floor(match_stacks(truth, stacked(boxes, dataset.oriented)), counts)
        for name, boxes in found.items()
        if counts.any() and sum(map(len, boxes)) > ALWAYS_KEPT
    }


def search_floors(dataset: Dataset, found: Mapping[str, Sequence[Detections]]) -> dict[str, float]:
    """Higher floors, for comparing recipes: the search fits about a hundred times, and ships no fit."""
    kept = max(ALWAYS_KEPT, SEARCHED_PER_OBJECT * sum(map(len, dataset.truth)))
    scores = {name: Detections.concatenate(boxes).scores for name, boxes in found.items()}
    return {name: float(np.sort(own)[-kept]) for name, own in scores.items() if len(own) > kept}


def _floor(matches: Matches, counts: Ints) -> float:
    curves = [Curve.of(matches.of_class(label), count, 0.5) for label, count in enumerate(counts) if count]
    scores = np.concatenate([curve.scores for curve in curves])
    gains = np.concatenate([np.diff(curve.recall, prepend=0) * curve.envelope for curve in curves])
    order = np.argsort(scores)
    needed = scores[order][np.cumsum(gains[order]) / len(curves) > SPARED]
    return float(needed.min(initial=np.sort(matches.scores)[-ALWAYS_KEPT]))

"""What another threshold would find, and what it would cost in false alarms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydet.boxes import Detections
from raydet.data.dataset import Dataset
from raydet.metrics import Scores, evaluate
from raydet.metrics.mistakes import Alarms, at_thresholds

FACTORS = (0.25, 0.5, 1.4, 1.8)  # times the classes' mean threshold


@dataclass(frozen=True)
class Trade:
    min_score: float | None  # None stands for each class's own threshold
    recall: float
    alarms: Alarms


def trades(dataset: Dataset, found: Sequence[Detections], scores: Scores) -> list[Trade]:
    """From the lowest threshold to the highest, with those of `scores` among them."""
    usual = float(np.mean([one.threshold for one in scores.per_class.values() if one.objects] or [0]))
    rows = [(usual, Trade(None, scores.recall, Alarms.of(dataset.truth, at_thresholds(found, scores))))]
    for least in {float(f"{usual * factor:.2g}") for factor in FACTORS if 0 < usual * factor < 1}:
        kept = [boxes[boxes.scores >= least] for boxes in found]
        recall = evaluate(dataset.truth, kept, dataset.classes, dict.fromkeys(dataset.classes, least)).recall
        rows.append((least, Trade(least, recall, Alarms.of(dataset.truth, kept))))
    return [trade for _, trade in sorted(rows, key=lambda row: row[0])]

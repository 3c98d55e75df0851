"""Scoring saved predictions."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from raydet.boxes import Detections
from raydet.data.dataset import Dataset
from raydet.data.io.legend import Legend
from raydet.data.io.paired import Paired
from raydet.metrics.scores import Scores, evaluate

log = logging.getLogger(__name__)

CUT_AT, CUT_BOXES = 0.02, 20  # a file of this many boxes, none of them scored lower, was cut at a threshold


def select(paired: Paired, split: str | None) -> tuple[Dataset, dict[str, list[Detections]]]:
    """The images of `split`, by default of the splits that the predictions cover, and the boxes for each."""
    dataset, members = paired.select([split] if split else paired.predicted_splits())
    for name, found in members.items():
        scores = Detections.concatenate(found).scores
        if ((scores < 0) | (scores > 1)).any():
            log.warning("%s: some scores are outside 0 to 1. AP holds, but LaECE means nothing.", name)
        elif len(scores) >= CUT_BOXES and scores.min() > CUT_AT:
            log.warning(
                "%s: no score is under %.2f, so these boxes were cut at a threshold, and AP is understated. "
                "Keep them down to 0.001, as `raydet predict --min-score 0.001` does.",
                *(name, scores.min()),
            )
    return dataset, members


def evaluate_files(
    labels: Path | str,
    predictions: Path | str,
    *,
    split: str | None = None,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    legend: Legend | None = None,
) -> Scores:
    """Score any detector's saved predictions on `split`, or else on the splits that they cover."""
    paired = Paired.read(Path(labels), {str(predictions): Path(predictions)}, rename, ignore, legend)
    dataset, members = select(paired, split)
    return evaluate(dataset.truth, members[str(predictions)], dataset.classes)

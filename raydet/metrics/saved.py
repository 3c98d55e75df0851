"""Scoring saved predictions: `raydet eval`."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from raydet.data.paired import Paired
from raydet.metrics.scores import Scores, evaluate

log = logging.getLogger(__name__)


def evaluate_files(
    labels: Path,
    predictions: Path,
    *,
    split: str | None = None,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
) -> Scores:
    """Score any detector's saved predictions on `split`, by default on the splits that they cover."""
    paired = Paired.read(labels, {str(predictions): predictions}, rename, ignore)
    dataset, members = paired.select([split] if split else paired.predicted_splits())
    [found] = members.values()
    if dataset.splits:
        log.info("Scoring %d images of %s.", len(dataset.samples), " and ".join(dataset.splits))
    if any(((boxes.scores < 0) | (boxes.scores > 1)).any() for boxes in found):
        log.warning("%s: some scores are outside 0 to 1. AP holds, but LaECE means nothing.", predictions)
    return evaluate([sample.objects for sample in dataset.samples], found, dataset.classes)

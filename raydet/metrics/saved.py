"""Scoring saved predictions: `raydet eval`."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from raydet.boxes import Detections
from raydet.data.dataset import Dataset
from raydet.data.io.legend import Legend
from raydet.data.io.paired import Paired
from raydet.metrics.scores import Scores, evaluate

log = logging.getLogger(__name__)


def read_detector(
    labels: Path,
    predictions: Path,
    *,
    split: str | None = None,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    legend: Legend | None = None,
    twins: bool = False,
) -> tuple[Dataset, list[Detections]]:
    """The images of `split`, by default of the splits that the predictions cover, and the boxes for each.

    `twins` also marks the near-duplicates of an earlier split's images, for a report.
    """
    paired = Paired.read(labels, {str(predictions): predictions}, rename, ignore, legend)
    paired = paired.with_twins() if twins else paired
    dataset, members = paired.select([split] if split else paired.predicted_splits())
    [found] = members.values()
    if dataset.splits:
        log.info("Scoring %d images of %s.", len(dataset.samples), " and ".join(dataset.splits))
    if any(((boxes.scores < 0) | (boxes.scores > 1)).any() for boxes in found):
        log.warning("%s: some scores are outside 0 to 1. AP holds, but LaECE means nothing.", predictions)
    return dataset, found


def evaluate_files(labels: Path | str, predictions: Path | str, **options: Any) -> Scores:
    """Score any detector's saved predictions. The options are `read_detector`'s."""
    dataset, found = read_detector(Path(labels), Path(predictions), **options)
    return evaluate(dataset.truth, found, dataset.classes)

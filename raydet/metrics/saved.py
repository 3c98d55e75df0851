"""An older name for `raydet.evaluate` of one file."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import raydet
from raydet.metrics.scores import Scores

if TYPE_CHECKING:
    from raydet.data.io.legend import Legend


def evaluate_files(
    labels: Path | str,
    predictions: Path | str,
    *,
    split: str | None = None,
    rename: Mapping[str, str] = {},
    ignore: Collection[str] = (),
    legend: "Legend | None" = None,
) -> Scores:
    """Score any detector's saved predictions on `split`, or else on the splits that they cover."""
    result = raydet.evaluate(labels, predictions, split=split, rename=rename, ignore=ignore, legend=legend)
    return result.scores[str(predictions)]

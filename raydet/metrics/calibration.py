"""Localisation-aware expected calibration error (Oksuz et al., CVPR 2023)."""

import numpy as np

from raydet.boxes import Floats, Ints

BINS = 25
MIN_SCORE = 0.001  # what saved predictions keep, and LaECE covers


def laece(scores: Floats, targets: Floats, min_score: float = MIN_SCORE) -> float | None:
    """One class's mean gap between score and target over equal right-closed bins; None without detections."""
    kept = scores >= max(min_score, MIN_SCORE)
    if not kept.any():
        return None
    bins = _bins(scores[kept])
    return float(np.abs(np.bincount(bins, scores[kept] - targets[kept])).sum() / kept.sum())


def reliability(scores: Floats, targets: Floats) -> tuple[Ints, Floats, Floats]:
    """The count, mean score and mean target in each of LaECE's bins. An empty bin's means are 0."""
    kept = (scores >= MIN_SCORE) & (scores <= 1)
    bins = _bins(scores[kept])
    counts = np.bincount(bins, minlength=BINS)
    means = (np.bincount(bins, values[kept], BINS) / np.maximum(counts, 1) for values in (scores, targets))
    return counts, next(means), next(means)


def _bins(scores: Floats) -> Ints:
    return np.searchsorted(np.arange(1, BINS) / BINS, scores)

"""Localisation-aware expected calibration error (Oksuz et al., CVPR 2023)."""

import numpy as np

from raydet.boxes import Floats

BINS = 25
MIN_SCORE = 0.001  # what saved predictions keep, and LaECE covers


def laece(scores: Floats, targets: Floats, min_score: float = MIN_SCORE) -> float | None:
    """One class's mean gap between score and target over equal right-closed bins; None without detections."""
    kept = scores >= max(min_score, MIN_SCORE)
    if not kept.any():
        return None
    bins = np.searchsorted(np.arange(1, BINS) / BINS, scores[kept])
    return float(np.abs(np.bincount(bins, scores[kept] - targets[kept])).sum() / kept.sum())

"""Operating thresholds."""

from collections.abc import Sequence

import numpy as np

from raydet.boxes import Ints
from raydet.metrics.curve import Curve
from raydet.metrics.matching import Matches

BLIND_THRESHOLD = 0.5  # where no detection of any class is true


def best_thresholds(matches: Matches, counts: Ints, classes: Sequence[str]) -> dict[str, float]:
    """Each class's threshold of best F1. A class with no true detection takes that of all classes pooled."""
    pooled = Curve.of(matches, int(counts.sum()), 0.5).best_threshold()
    shared = BLIND_THRESHOLD if pooled is None else pooled
    own = [
        Curve.of(matches.of_class(label), count, 0.5).best_threshold() for label, count in enumerate(counts)
    ]
    return {name: shared if best is None else best for name, best in zip(classes, own, strict=True)}


def budget_threshold(matches: Matches, allowed: float) -> float:
    """The threshold that finds the most objects with at most `allowed` false alarms over all classes."""
    true, counted = matches.outcomes(0.5)
    false = np.sort(matches.scores[counted & ~true])[::-1]
    if len(false) <= allowed:
        return 0.0
    refused = false[int(allowed + 1e-9)]
    above = matches.scores[matches.scores > refused].min(initial=max(refused, 1))
    return float(max((refused + above) / 2, np.nextafter(refused, np.inf)))

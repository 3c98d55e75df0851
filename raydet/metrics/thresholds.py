"""Operating thresholds."""

from collections.abc import Sequence

import numpy as np

from raydet.boxes import Ints
from raydet.metrics.curve import Curve
from raydet.metrics.matching import Matches

BLIND_THRESHOLD = 0.5  # where no detection of any class is true
MIN_OBJECTS = 10
MIN_F1 = 0.1


def best_thresholds(matches: Matches, counts: Ints, classes: Sequence[str]) -> dict[str, float]:
    """Each class's threshold of best F1. A class with no true detection takes that of all classes pooled."""
    return _thresholds(matches, counts, classes, min_objects=0, min_f1=0)


def lasting_thresholds(matches: Matches, counts: Ints, classes: Sequence[str]) -> dict[str, float]:
    """`best_thresholds`, for use on other images.

    A class with few objects, or one that is hardly ever found, takes the pooled threshold. Its own would
    follow one lucky box, however many false alarms lie above that.
    """
    return _thresholds(matches, counts, classes, MIN_OBJECTS, MIN_F1)


def _thresholds(
    matches: Matches, counts: Ints, classes: Sequence[str], min_objects: int, min_f1: float
) -> dict[str, float]:
    pooled = Curve.of(matches, int(counts.sum()), 0.5).best_threshold()
    thresholds = dict.fromkeys(classes, BLIND_THRESHOLD if pooled is None else pooled)
    for label, name in enumerate(classes):
        curve = Curve.of(matches.of_class(label), counts[label], 0.5)
        own = curve.best_threshold()
        if own is not None and counts[label] >= min_objects and curve.f1.max() >= min_f1:
            thresholds[name] = own
    return thresholds


def budget_threshold(matches: Matches, allowed: float) -> float:
    """The threshold that finds the most objects with at most `allowed` false alarms over all classes."""
    true, counted = matches.outcomes(0.5)
    false = np.sort(matches.scores[counted & ~true])[::-1]
    if len(false) <= allowed:
        return 0.0
    refused = false[int(allowed + 1e-9)]
    above = matches.scores[matches.scores > refused].min(initial=max(refused, 1))
    return float(max((refused + above) / 2, np.nextafter(refused, np.inf)))


def matching_threshold(matches: Matches, before: Matches, threshold: float) -> float:
    """The nearest to `threshold` at which `matches` hold as many false alarms as `before` did at it."""
    true, counted = before.outcomes(0.5)
    alarms = int((counted & ~true & (before.scores >= threshold)).sum())
    true, counted = matches.outcomes(0.5)
    false = np.sort(matches.scores[counted & ~true])[::-1]
    highest = false[alarms - 1] if 0 < alarms <= len(false) else 1
    lowest = np.nextafter(false[alarms], np.inf) if alarms < len(false) else 0
    return float(max(min(threshold, highest), lowest))

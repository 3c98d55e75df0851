"""Comparing recipes on some of the images, where val is very large. The chosen one is fitted on all."""

import numpy as np

from raydet.ensemble.folds import Fitter

SEARCHED_BOXES = 250_000
SEARCHED_OBJECTS = 100  # of each class, if it has so many: a rare one counts as much in mAP as any other


def for_search(fitter: Fitter) -> Fitter:
    """`fitter`, or with twice `SEARCHED_BOXES` or more, one of a random share of its images."""
    parts = sum(len(found.boxes) for found in fitter.found.values()) // SEARCHED_BOXES
    if parts < 2:
        return fitter
    samples, objects = fitter.dataset.samples, fitter.truth[~fitter.truth.boxes.difficult]
    chances, draws = np.full(len(samples), 1 / parts), np.empty(len(samples))
    np.maximum.at(chances, objects.images, SEARCHED_OBJECTS / fitter.counts[objects.boxes.labels])
    by_name = sorted(range(len(samples)), key=lambda row: samples[row].name)
    draws[by_name] = np.random.default_rng(0).permutation(len(samples)) / len(samples)
    return fitter.of_images(np.flatnonzero(draws < chances).tolist())

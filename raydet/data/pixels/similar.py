"""Near-duplicates: frames of one scene from one viewpoint, whatever the light, size or compression."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.survey import SIDE, ImageFacts, Survey

Signatures = NDArray[np.float32]  # (N, SIDE * SIDE), of length 1, or 0 where there is no image

ALIKE = 0.5  # correlation; unrelated frames stay below about 0.4
BLOCK = 256  # rows compared at once


def signature(image: ImageFacts) -> NDArray[np.float32]:
    """The layout of an image's edges."""
    small = np.frombuffer(image.thumbnail, np.uint8).reshape(SIDE, SIDE).astype(np.float32)
    edges = small - cv2.GaussianBlur(small, (0, 0), 2)
    edges = np.sign(edges) * np.sqrt(np.abs(edges))  # so that one bright object does not outweigh the scene
    edges -= edges.mean(axis=0)  # horizons, captions and black bars are in unrelated images too
    edges -= edges.mean(axis=1, keepdims=True)
    if edges.std() < 0.1:  # a blank frame is like its copies only
        edges = np.random.default_rng(image.crc).normal(size=edges.shape)
    return np.asarray(edges.ravel() / np.linalg.norm(edges), dtype=np.float32)


def signatures(samples: Sequence[Sample], survey: Survey) -> Signatures:
    """Each image's signature. A missing or unreadable one is like no other, and is reported elsewhere."""
    found = np.zeros((len(samples), SIDE * SIDE), dtype=np.float32)
    for row, image in enumerate(survey.of(samples)):
        if isinstance(image, ImageFacts):
            found[row] = signature(image)
    return found


def with_twins(dataset: Dataset, survey: Survey | None = None) -> Dataset:
    """The data set with each val and test image's nearest near-duplicate in an earlier split, if any."""
    if len(dataset.splits) < 2:
        return dataset
    splits, used = dataset.splits, [sample for sample in dataset.samples if sample.split]
    found, twins = signatures(used, survey or Survey()), {}
    order = np.array([splits.index(sample.split) for sample in used])
    for rank in range(1, len(splits)):
        earlier, own = np.flatnonzero(order < rank), np.flatnonzero(order == rank)
        known = found[earlier].T
        for rows in np.split(own, range(BLOCK, len(own), BLOCK)):
            for row, likeness in zip(rows, found[rows] @ known, strict=True):
                if likeness[nearest := likeness.argmax()] > ALIKE:
                    twins[used[row].name] = used[earlier[nearest]].name
    samples = (replace(one, twin=twins[one.name]) if one.name in twins else one for one in dataset.samples)
    return replace(dataset, samples=tuple(samples))

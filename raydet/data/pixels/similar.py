"""Near-duplicates: frames of one scene from one viewpoint, whatever the light, size or compression."""

import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from raydet.boxes import Ints
from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.images import Pixels, read_image
from raydet.errors import UserError

Signatures = NDArray[np.float32]  # (N, SIDE * SIDE), of length 1, or 0 where there is no image

SIDE = 32
ALIKE = 0.5  # correlation; unrelated frames stay below about 0.4
BLOCK = 256  # rows compared at once
THREADS = 4  # each holds one decoded image


def signature(image: Pixels) -> NDArray[np.float32]:
    """The layout of an image's edges."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    edges = small - cv2.GaussianBlur(small, (0, 0), 2)
    edges = np.sign(edges) * np.sqrt(np.abs(edges))  # so that one bright object does not outweigh the scene
    edges -= edges.mean(axis=0)  # horizons, captions and black bars are in unrelated images too
    edges -= edges.mean(axis=1, keepdims=True)
    if edges.std() < 0.1:  # a blank frame is like its copies only
        edges = np.random.default_rng(zlib.crc32(grey.tobytes())).normal(size=edges.shape)
    return np.asarray(edges.ravel() / np.linalg.norm(edges), dtype=np.float32)


def signatures(samples: Sequence[Sample]) -> Signatures:
    """A missing or unreadable image is like no other: whatever needs its pixels reports it."""
    found = np.zeros((len(samples), SIDE * SIDE), dtype=np.float32)

    def fill(row: int) -> None:
        if path := samples[row].path:
            with suppress(UserError):
                found[row] = signature(read_image(path))

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(fill, range(len(samples))))
    return found


def alike_pairs(found: Signatures, least: float) -> Iterator[tuple[Ints, Ints]]:
    """The rows of each pair that correlates above `least`, a block at a time."""
    for start in range(0, len(found), BLOCK):
        first, second = np.nonzero(found[start : start + BLOCK] @ found[start:].T > least)
        yield first + start, second + start


def with_twins(dataset: Dataset, found: Signatures | None = None) -> Dataset:
    """The data set with each val and test image's nearest near-duplicate in an earlier split, if any."""
    if len(dataset.splits) < 2:
        return dataset
    samples = list(dataset.samples)
    found = signatures(samples) if found is None else found
    order = np.array([dataset.splits.index(sample.split) if sample.split else -1 for sample in samples])
    for rank in range(1, len(dataset.splits)):
        earlier, own = np.flatnonzero((order >= 0) & (order < rank)), np.flatnonzero(order == rank)
        known = found[earlier].T
        for rows in np.split(own, range(BLOCK, len(own), BLOCK)):
            for row, likeness in zip(rows, found[rows] @ known, strict=True):
                if likeness.max() > ALIKE:
                    samples[row] = replace(samples[row], twin=samples[earlier[likeness.argmax()]].name)
    return replace(dataset, samples=tuple(samples))

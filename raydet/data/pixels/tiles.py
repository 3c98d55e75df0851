"""Cutting a large image into overlapping tiles, and joining what is found in them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from raydet.boxes import (
    Detections,
    Floats,
    Ints,
    corners,
    from_polygon,
    from_xyxy,
    intersection,
    iou,
    to_xyxy,
)
from raydet.config import Fraction, Section
from raydet.data.pixels.augment import visible
from raydet.data.pixels.images import Pixels

MARGIN = 0.02  # of a tile's side: a box that ends this near an inner border may have been cut by it
AGREEMENT = 0.5  # the IoU, within what both tiles see, of two pieces of one object
SHAPING = 0.2  # a piece below this share of the best piece's score is absorbed, but does not widen the box


class Tiling(Section):
    size: PositiveInt  # in the image's own pixels
    overlap: Fraction  # at least: tiles are spread evenly, and none leaves the image


def windows(tiling: Tiling | None, width: int, height: int) -> Ints:
    """(T, 4) left, top, right and bottom of each tile. A side that fits a tile is neither cut nor padded."""
    if tiling is None:
        return np.array([[0, 0, width, height]])

    def starts(length: int) -> list[int]:
        room = max(length - tiling.size, 0)
        count = math.ceil(room / (tiling.size * (1 - tiling.overlap))) + 1
        return np.linspace(0, room, count).round().astype(int).tolist()

    w, h = min(tiling.size, width), min(tiling.size, height)
    return np.array([[x, y, x + w, y + h] for y in starts(height) for x in starts(width)])


def cut(image: Pixels, window: Ints) -> Pixels:
    return image[window[1] : window[3], window[0] : window[2]]


def objects_in(objects: Detections, window: Ints) -> Detections:
    """The objects that show in a tile, trimmed to it and in its coordinates."""
    return visible(objects.transform(_shift(-window)), (window[2] - window[0], window[3] - window[1]))


def for_training(objects: Detections, tiles: Ints, rng: np.random.Generator) -> Ints:
    """Each tile with an object's centre, and as many of the others (at least one), drawn at random.

    Most of a large frame is empty, and would otherwise take most of the training time.
    """
    centres = objects.boxes[~objects.crowd, None, :2]
    busy = ((tiles[:, :2] <= centres) & (centres <= tiles[:, 2:])).all(axis=2).any(axis=0)
    return np.concatenate([tiles[busy], rng.permutation(tiles[~busy])[: max(busy.sum(), 1)]])


def join(found: Sequence[Detections], tiles: Ints, oriented: bool) -> Detections:
    """Each tile's boxes in the image's coordinates, with the pieces of an object made one box.

    An object that several tiles see whole stays several boxes, for NMS to choose from.
    """
    margin = MARGIN * (tiles[0, 2:] - tiles[0, :2]).max()
    outer = tiles == [0, 0, *tiles[:, 2:].max(axis=0)]
    interiors = np.where(outer, np.array([-1, -1, 1, 1]) * np.inf, tiles + np.array([1, 1, -1, -1]) * margin)
    parts, were_cut = [], []
    for index, own in enumerate(found):
        moved = own.transform(_shift(tiles[index]))
        hulls = to_xyxy(moved.boxes)
        is_cut = ~_within(hulls, interiors[[index]])
        seen_better = is_cut & _within(hulls, interiors[_neighbours(tiles, index)])
        parts.append(moved[~seen_better])
        were_cut.append(is_cut[~seen_better])

    pieces, is_cut = Detections.concatenate(parts), np.concatenate(were_cut)
    tile_of = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    links = sorted(_links(pieces, is_cut, tile_of, tiles), key=lambda pair: -pieces.scores[pair].min())
    objects = {piece: [piece] for pair in links for piece in pair}
    for first, second in links:
        both = objects[first] + objects[second]
        if len(set(tile_of[both])) == len(both):  # what one tile tells apart is never joined
            objects |= dict.fromkeys(both, both)

    boxes, kept = pieces.boxes.copy(), np.ones(len(pieces), dtype=bool)
    for rows in map(np.array, set(map(tuple, objects.values()))):
        best = rows[pieces.scores[rows].argmax()]
        kept[rows] = rows == best
        sure = rows[pieces.scores[rows] >= SHAPING * pieces.scores[best]]
        boxes[best] = _around(pieces[sure], is_cut[sure], oriented)
    return replace(pieces, boxes=boxes)[kept]


def _links(pieces: Detections, is_cut: NDArray[np.bool_], tile_of: Ints, tiles: Ints) -> Iterator[list[int]]:
    """Pairs of pieces, one of them cut, that agree where their tiles overlap."""
    rows = np.split(np.arange(len(pieces)), np.searchsorted(tile_of, np.arange(1, len(tiles))))
    for tile in np.unique(tile_of[is_cut]):
        own = rows[tile][is_cut[rows[tile]]]
        for other in _neighbours(tiles, tile):
            pair, theirs = tiles[[tile, other]], rows[other]
            shared = from_xyxy([*pair[:, :2].max(axis=0), *pair[:, 2:].min(axis=0)])
            a, b = intersection(pieces.boxes[own], shared), intersection(shared, pieces.boxes[theirs])
            both = np.minimum(intersection(pieces.boxes[own], pieces.boxes[theirs]), np.minimum(a, b))
            same = (both > AGREEMENT * (a + b - both)) & (pieces.labels[own, None] == pieces.labels[theirs])
            yield from ([own[i], theirs[j]] for i, j in np.argwhere(same))


def _around(pieces: Detections, is_cut: NDArray[np.bool_], oriented: bool) -> Floats:
    """The best piece that is the whole object, or else the smallest box around them all."""
    points = corners(pieces.boxes).reshape(-1, 2)
    union = from_polygon(points) if oriented else from_xyxy([*points.min(axis=0), *points.max(axis=0)])[0]
    whole = pieces[~is_cut & (iou(pieces.boxes, union[None])[:, 0] > AGREEMENT)]
    return whole.boxes[whole.scores.argmax()] if len(whole) else union


def _neighbours(tiles: Ints, index: int) -> Ints:
    overlapping = ((tiles[:, :2] < tiles[index, 2:]) & (tiles[index, :2] < tiles[:, 2:])).all(axis=1)
    return np.flatnonzero(overlapping & (np.arange(len(tiles)) != index))


def _within(hulls: Floats, areas: Floats) -> NDArray[np.bool_]:
    inside = (hulls[:, None, :2] >= areas[:, :2]) & (hulls[:, None, 2:] <= areas[:, 2:])
    return np.asarray(np.any(inside.all(axis=2), axis=1))


def _shift(window: Ints) -> Floats:
    return np.array([[1.0, 0, window[0]], [0, 1, window[1]]])

from dataclasses import replace

import numpy as np
import pytest

from raydet.boxes import Detections, iou, nms, to_xyxy
from raydet.data.pixels.tiles import Tiling, for_training, join, objects_in, windows


@pytest.mark.parametrize("size", [(3840, 2160), (1025, 300), (640, 512)])
def test_tiles_cover_the_image_and_stay_on_it(size):
    tiles = windows(Tiling(size=1024, overlap=0.5), *size)
    assert (tiles[:, 2:] - tiles[:, :2] == np.minimum(size, 1024)).all()
    assert (tiles.min(), *tiles[:, 2:].max(axis=0)) == (0, *size)
    assert all((np.diff(np.unique(tiles[:, axis])) <= 512).all() for axis in (0, 1))


@pytest.mark.parametrize("overlap", [0.1, 0.25, 0.5])
@pytest.mark.parametrize("oriented", [False, True])
def test_objects_of_any_size_and_place_come_back_once(overlap, oriented):
    """Each tile answers with what it would be taught, slightly off."""
    rng, tiles = np.random.default_rng(0), windows(Tiling(size=512, overlap=overlap), 2000, 1500)
    fits = []
    for _ in range(60):
        length = rng.uniform(20, 800)
        box = [
            *rng.uniform(450, 1050, 2),
            length,
            length * rng.uniform(0.15, 0.6),
            rng.uniform(-2, 2) * oriented,
        ]
        truth = Detections.of(box)
        parts = [objects_in(truth, tile) for tile in tiles]
        parts = [
            replace(
                part,
                boxes=part.boxes + rng.normal(0, 0.5, 5) * [1, 1, 1, 1, 0.01 * oriented],
                scores=rng.uniform(0.5, 1, len(part)),
            )
            for part in parts
        ]
        found = join(parts, tiles, oriented)
        found = found[nms(found.boxes, found.scores, 0.5)]
        assert len(found) == 1
        fits.append(iou(truth.boxes, found.boxes).item())
    assert min(fits) > 0.5
    assert np.median(fits) > 0.95


def test_crossed_and_side_by_side_objects_stay_apart():
    tiles = windows(Tiling(size=512, overlap=0.1), 960, 512)
    boxes = [
        [480, 150, 300, 30, 0.78],
        [480, 150, 300, 30, -0.78],
        [480, 400, 300, 30, 0],
        [480, 432, 300, 30, 0],
    ]
    truth = Detections.of([*boxes, boxes[-1]], [0, 0, 0, 0, 1])
    found = join([objects_in(truth, tile) for tile in tiles], tiles, True)
    assert sorted(found.labels) == [0, 0, 0, 0, 1]
    assert iou(truth.boxes, found.boxes).max(axis=1).min() > 0.99


def test_a_faint_piece_does_not_stretch_a_sure_box():
    tiles = windows(Tiling(size=512, overlap=0.1), 960, 512)
    found = join(
        [Detections.of([455, 99, 90, 40, 0], 0, 0.9), Detections.of([150, 99, 300, 40, 0], 0, 0.01)],
        tiles,
        False,
    )
    assert to_xyxy(found.boxes[[found.scores.argmax()]]).tolist() == [[410, 79, 500, 119]]


def test_training_takes_every_tile_with_an_object_and_as_many_without():
    tiles = windows(Tiling(size=1024, overlap=0.25), 3840, 2160)
    chosen = for_training(Detections.of([900, 50, 20, 10, 0]), tiles, np.random.default_rng(0))
    assert [len(objects_in(Detections.of([900, 50, 20, 10, 0]), tile)) for tile in chosen] == [1, 1, 0, 0]

import numpy as np
import pytest
import shapely
from PIL import Image, ImageDraw

from raydet.boxes import Detections, corners, iou, is_upright, to_xyxy
from raydet.config import AugmentConfig
from raydet.data.pixels.augment import augment, visible, warp
from raydet.data.pixels.resize import FILL, Resize, stack
from raydet.data.pixels.scenes import scene


def painted(box, size=(200, 150)):
    """A red box on black, drawn by Pillow at eight times the size."""
    canvas = Image.new("RGB", (size[0] * 8, size[1] * 8))
    ImageDraw.Draw(canvas).polygon([tuple(point) for point in corners(np.array([box]))[0] * 8], fill="red")
    return np.asarray(canvas.reduce(8)), Detections.of(box)


def measured(image):
    """The rectangle with the same first and second moments as the red pixels."""
    weight = (image[..., 0].astype(float) - image[..., 1]).clip(0).ravel()
    points = np.indices(image.shape[:2])[::-1].reshape(2, -1) + 0.5
    variances, axes = np.linalg.eigh(np.cov(points, aweights=weight, ddof=0))
    return np.array(
        [*points @ weight / weight.sum(), *np.sqrt(12 * variances[::-1]), np.arctan2(*axes[::-1, 1])]
    )


@pytest.mark.parametrize("seed", range(25))
def test_boxes_follow_the_pixels(seed):
    source = painted([97.3, 71.8, 44, 18, 0.4])
    config = AugmentConfig(scale=1.4, rotation=180, flip_vertical=0.5, brightness=0.3)
    image, objects = augment(source, None, config, True, np.random.default_rng(seed))
    assert objects.boxes[0, :2] == pytest.approx(measured(image)[:2], abs=0.1)
    assert iou(objects.boxes, measured(image)[None]).item() > 0.95


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("oriented", [True, False])
def test_cropped_mosaics_label_what_shows(seed, oriented):
    source = painted([90, 70, 60, 30, 0.5 * oriented])
    config = AugmentConfig(crop=128, mosaic=1, rotation=90, brightness=0, near_objects=1)
    image, objects = augment(source, lambda: source, config, oriented, np.random.default_rng(seed))
    assert image.shape == (128, 128, 3)
    assert len(objects)
    red = image[..., 0].astype(int) - image[..., 1] > 127
    y, x = np.indices(red.shape) + 0.5
    for outline in corners(objects.boxes):
        assert red[shapely.contains_xy(shapely.Polygon(outline), x, y)].mean() > (0.45 if oriented else 0.9)
    assert oriented or is_upright(objects.boxes).all()


def test_a_mirror_moves_pixels_without_blurring_them():
    image = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    assert (warp(image, np.array([[-1.0, 0, 7], [0, 1, 0]]), (7, 5)) == image[:, ::-1]).all()


def test_boxes_are_trimmed_to_the_canvas():
    boxes = [[90, 50, 40, 20, 0], [118, 50, 40, 20, 0], [50, 50, 900, 800, 0], [12, 50, 30, 10, np.pi / 4]]
    kept = visible(Detections.of(boxes, [0, 1, 2, 3]), (100, 100))
    assert kept.labels.tolist() == [0, 2, 3]  # a sliver goes; an object that fills the view stays
    assert to_xyxy(kept.boxes[:2]) == pytest.approx(np.array([[70, 40, 100, 60], [0, 0, 100, 100]]))
    assert kept.boxes[2] == pytest.approx(boxes[3])  # only a corner is outside


def test_an_empty_image_gives_an_empty_view():
    empty = np.zeros((80, 90, 3), np.uint8), Detections.of()
    image, objects = augment(
        empty, lambda: empty, AugmentConfig(crop=64, mosaic=1), True, np.random.default_rng(0)
    )
    assert (image.shape, len(objects)) == ((64, 64, 3), 0)


@pytest.mark.parametrize(
    ("resize", "shape"),
    [(Resize(), (150, 200)), (Resize(zoom=2), (300, 400)), (Resize(max_side=100), (75, 100))],
)
def test_resizing_moves_boxes_with_the_image(resize, shape):
    image, objects = painted([97.3, 71.8, 80, 30, -1])
    resized, matrix = resize.apply(image)
    assert resized.shape[:2] == shape
    assert objects.transform(matrix).boxes[0, :2] == pytest.approx(measured(resized)[:2], abs=0.1)


def test_batches_are_padded_right_and_below():
    batch = stack([np.zeros((100, 20, 3), np.uint8), np.ones((10, 130, 3), np.uint8)])
    assert batch.shape == (2, 128, 160, 3)
    assert (batch[0, 99, 19, 0], batch[0, 100, 0, 0], batch[1, 9, 129, 0]) == (0, FILL, 1)


def test_generated_parts_are_tilted_warm_and_apart():
    rng = np.random.default_rng(0)
    for image, parts in (scene(rng, 160) for _ in range(10)):
        assert iou(parts.boxes, parts.boxes) == pytest.approx(np.eye(len(parts)))
        assert not is_upright(parts.boxes).any()
        for x, y in parts.boxes[:, :2].astype(int):
            assert image[y - 1 : y + 2, x - 1 : x + 2, 0].mean() > np.median(image[..., 0])

import cv2
import numpy as np
import pytest

from raydet.boxes import Detections, corners, from_polygon, iou, to_xyxy
from raydet.config import AugmentConfig, TrainConfig
from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.resize import Resize
from raydet.data.pixels.tiles import Tiling
from raydet.inference.member import TILES_AT_ONCE, Member
from raydet.inference.spec import MemberSpec
from raydet.training.batches import Epoch, steps_per_epoch

TILING = Tiling(size=256, overlap=0.25)


class Blobs:
    """Finds white shapes, and notes the batches that it is shown."""

    def __init__(self):
        self.shapes = []

    def find(self, images):
        self.shapes.append(images.shape)
        return [blobs(image[..., 0] > 0.8 * max(images.max(), 230)) for image in images]


def blobs(mask):
    outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return Detections.of([from_polygon(outline + 0.5) for outline in outlines], scores=0.9)


def member(tiling, max_side=1024):
    spec = MemberSpec.model_construct(
        resize=Resize(max_side=max_side), tiling=tiling, oriented=True, nms_iou=0.5, max_boxes=50
    )
    return Member(spec, Blobs())


def painted(boxes, width=900, height=600):
    image = np.zeros((height, width, 3), dtype=np.uint8)
    cv2.fillPoly(image, (corners(np.array(boxes, dtype=float)) - 0.5).round().astype(np.int32), (255,) * 3)
    return image


@pytest.mark.parametrize("max_side", [1024, 128])
def test_each_object_is_one_box_in_the_full_image(max_side):
    boxes = np.array([[250, 60, 50, 30, 0.4], [450, 330, 520, 70, -0.5], [850, 560, 40, 30, 0]])
    tiled = member(TILING, max_side)
    found, empty = tiled.predict_batch([painted(boxes), np.zeros((300, 300, 3), dtype=np.uint8)])
    assert (len(found), len(empty)) == (3, 0)
    assert iou(boxes, found.boxes).max(axis=1).min() > 0.8
    assert max(shape[0] for shape in tiled.detector.shapes) == TILES_AT_ONCE


def test_a_small_image_is_not_padded_to_a_tile():
    tiled = member(Tiling(size=1024, overlap=0.5))
    assert len(tiled.predict(painted([[100, 100, 50, 30, 0]], 640, 512))) == 1
    assert tiled.detector.shapes == [(1, 512, 640, 3)]


def test_training_sees_tiles_with_their_own_boxes(tmp_path):
    boxes = [[100, 100, 60, 30, 0.3], [700, 420, 50, 40, -1]]
    samples = []
    for name, objects in {"busy.png": boxes, "empty.png": []}.items():
        cv2.imwrite(str(tmp_path / name), painted(boxes) * np.uint8(bool(objects)))
        samples.append(Sample(name, Detections.of(objects), tmp_path / name, (900, 600)))
    dataset = Dataset(("a",), tuple(samples), True)
    config = TrainConfig(batch_size=1, augment=AugmentConfig(scale=1, rotation=0, brightness=0))
    epoch = Epoch(dataset, Resize(), config, 1, tiling=TILING)
    assert len(epoch) == steps_per_epoch(dataset, config, TILING)
    assert {sample.name for sample, _ in epoch.items} == {"busy.png", "empty.png"}
    shown = 0
    for images, [targets] in (epoch[step] for step in range(len(epoch))):
        assert images.shape == (1, 256, 256, 3)
        if len(targets):
            shown += 1
            assert iou(targets.boxes, blobs(images[0, ..., 0].numpy() > 200).boxes).max(axis=1).min() > 0.75
    assert shown >= 2


class Everywhere(Blobs):
    """Finds a box every 10 pixels, in the padding and beyond it too."""

    def find(self, images):
        ys, xs = np.mgrid[-10 : images.shape[1] + 20 : 10, -10 : images.shape[2] + 20 : 10].reshape(2, -1)
        return [Detections.of([[x, y, 12, 6, 0] for x, y in zip(xs, ys, strict=True)], scores=0.9)] * len(
            images
        )


@pytest.mark.parametrize("oriented", [True, False])
@pytest.mark.parametrize(("tiling", "zoom"), [(None, 1), (None, 0.5), (Tiling(size=100, overlap=0.25), 1)])
def test_nothing_is_found_in_padding(tiling, zoom, oriented):
    spec = MemberSpec.model_construct(
        resize=Resize(zoom=zoom), tiling=tiling, oriented=oriented, nms_iou=0.5, max_boxes=5000
    )
    boxes = Member(spec, Everywhere()).predict(np.zeros((70, 142, 3), dtype=np.uint8)).boxes
    assert ((boxes[:, :2] > 0) & (boxes[:, :2] < (142, 70))).all()
    assert (boxes[:, :2].max(axis=0) >= (130, 59)).all()  # those near the edge stay
    assert oriented or (to_xyxy(boxes)[:, 2:] <= (142 + 1e-9, 70 + 1e-9)).all()


@pytest.mark.parametrize("tiling", [None, TILING])
def test_a_crowd_is_neither_object_nor_background(tiling, tmp_path):
    """Its members are white, as the two labelled objects are. One of those stands inside it."""
    single, members = (
        [[100, 100, 60, 30, 0], [700, 420, 50, 40, 0]],
        [[620, 330, 30, 30, 0], [790, 500, 30, 30, 0]],
    )
    cv2.imwrite(str(tmp_path / "a.png"), painted(single + members))
    objects = Detections.of([*single, [700, 420, 260, 240, 0]], crowd=[False, False, True])
    dataset = Dataset(("a",), (Sample("a.png", objects, tmp_path / "a.png", (900, 600)),), True)
    config = TrainConfig(batch_size=1, augment=AugmentConfig(scale=1, rotation=0, brightness=0))
    epoch, shown = Epoch(dataset, Resize(), config, 1, tiling=tiling), 0
    for images, [targets] in (epoch[step] for step in range(len(epoch))):
        white = blobs(images[0, ..., 0].numpy() > 200)
        assert len(white) == len(targets)
        assert (iou(targets.boxes, white.boxes).max(axis=1, initial=0) > 0.75).all()
        shown += len(targets)
    assert shown >= 2


BOXES = np.array([[250, 60, 80, 30, 0.4], [450, 330, 520, 70, -0.5], [850, 560, 50, 36, 0]])


@pytest.mark.parametrize("tiling", [None, TILING])
@pytest.mark.parametrize("view", ["mirror", "mirror-130", "zoom-75", "zoom-200"])
def test_a_view_finds_painted_boxes_where_they_were_painted(view, tiling):
    found = member(tiling).viewed(view).predict(painted(BOXES, 901, 600))
    assert len(found) == 3
    assert iou(BOXES, found.boxes).max(axis=1).min() > 0.88


def test_a_mirrored_view_shows_the_detector_a_flipped_image_with_the_padding_on_the_right():
    plain, image = member(None), painted(BOXES, 901, 600)
    x, y, w, h, angle = plain.predict(image[:, ::-1]).boxes[:2].T
    found = plain.viewed("mirror").predict(image)
    np.testing.assert_allclose(found.boxes[:2, :4], np.c_[901 - x, y, w, h])
    np.testing.assert_allclose(np.sin(2 * found.boxes[:2, 4]), np.sin(-2 * angle), atol=1e-9)
    np.testing.assert_array_equal(plain.viewed("mirror").show(image)[0], image[:, ::-1])


def test_a_zoom_scales_the_longest_side_too_and_leaves_the_member_as_it_was():
    plain = member(None, max_side=320)
    for one in plain.viewed("zoom-150"), plain.viewed("mirror-50"), plain:
        assert one.detector is plain.detector
        one.predict(painted(BOXES, 960, 960))
    assert [shape[2] for shape in plain.detector.shapes] == [480, 160, 320]

import cv2
import numpy as np
import pytest
import torch

from raydet.boxes import Detections, corners, from_polygon, iou
from raydet.config import AugmentConfig, TrainConfig
from raydet.data.dataset import Dataset, Sample
from raydet.data.pixels.resize import Resize
from raydet.data.pixels.tiles import Tiling
from raydet.inference.manifest import MemberSpec
from raydet.inference.member import TILES_AT_ONCE, Member
from raydet.training.batches import Epoch, steps_per_epoch

TILING = Tiling(size=256, overlap=0.25)


class Blobs(torch.nn.Module):
    """Finds white shapes, and notes the batches that it is shown."""

    def __init__(self):
        super().__init__()
        self.unused, self.shapes = torch.nn.Parameter(torch.zeros(1)), []

    def predict(self, images):
        self.shapes.append(tuple(images.shape))
        return [blobs((image[0] > 0.8 * max(images.max(), 0.9)).numpy()) for image in images]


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
    assert tiled.detector.shapes == [(1, 3, 512, 640)]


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

import numpy as np
import pytest

from raydet.boxes import Detections, iou
from raydet.ensemble.soft_nms import SoftNms


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_a_naive_version(seed):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform([0, 0, 10, 10, -2], [25, 25, 30, 30, 2], (90, 5))
    found = Detections.of(boxes, rng.integers(0, 3, 90), rng.random(90) ** 3)
    overlaps, left, kept = iou(boxes, boxes), dict(enumerate(found.scores)), {}
    while left and left[best := max(left, key=left.get)] >= 0.001:
        kept[best] = left.pop(best)
        for i in left:
            if found.labels[i] == found.labels[best] and overlaps[best, i] >= 0.3:
                left[i] *= 1 - overlaps[best, i]

    fused = SoftNms()([found[:40], found[40:]])
    assert fused.scores == pytest.approx(list(kept.values()))
    assert fused.boxes.tolist() == found.boxes[list(kept)].tolist()


@pytest.mark.parametrize(
    ("first", "second", "score"),
    [
        ([0, 0, 100, 20, 0], [40, 0, 100, 20, 0], 0.7 * 4 / 7),
        ([0, 0, 100, 10, np.pi / 4], [0, 0, 100, 10, -np.pi / 4], 0.7),
    ],
)
def test_worked_cases(first, second, score):
    fused = SoftNms()([Detections.of(first, scores=0.9), Detections.of(second, scores=0.7)])
    assert fused.scores == pytest.approx([0.9, score])


def test_equal_scores_do_not_depend_on_the_order_of_members():
    members = [Detections.of([0, 0, 100, 10, np.radians(degrees)], scores=0.8) for degrees in (89, -89)]
    forward, backward = SoftNms()(members), SoftNms()(members[::-1])
    assert forward.boxes.tolist() == backward.boxes.tolist()
    assert np.degrees(np.abs(forward.boxes[:, 4])) == pytest.approx(89)

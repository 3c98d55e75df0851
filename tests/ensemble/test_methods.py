import tracemalloc

import numpy as np
import pytest

from raydet.boxes import Detections, from_xyxy, iou, nms, to_xyxy
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset, Sample
from raydet.ensemble import fit_fusion
from raydet.ensemble.learned import Learned
from raydet.ensemble.pool import Pool
from raydet.ensemble.soft_nms import SoftNms
from raydet.ensemble.wbf import Wbf
from raydet.metrics.stack import Stack

UNTRAINED = Learned(iou=0.55, trust=(1, 1), weights=[0] * 11)
AVERAGING = [SoftNms(voting=True), Wbf(), UNTRAINED]
METHODS = [SoftNms(), SoftNms(decay="hard"), SoftNms(decay="gaussian", iou=0), *AVERAGING]


def merge(method, *members, weights=None):
    return method(Pool.of([Stack.of([member]) for member in members], weights)).split()[0]


def crowd(seed, angle=2):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform([0, 0, 10, 10, -angle], [25, 25, 30, 30, angle], (90, 5))
    return Detections.of(boxes, rng.integers(0, 3, 90), rng.random(90) ** 3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("method", "factor"),
    [
        (SoftNms(), lambda overlap: 1 - overlap * (overlap >= 0.3)),
        (SoftNms(decay="gaussian", iou=0), lambda overlap: np.exp(-(overlap**2) / 0.5)),
    ],
)
def test_soft_nms_agrees_with_a_naive_version(seed, method, factor):
    found = crowd(seed)
    overlaps, left, kept = iou(found.boxes, found.boxes), dict(enumerate(found.scores)), {}
    while left and left[best := max(left, key=left.get)] >= 0.001:
        kept[best] = left.pop(best)
        for i in left:
            if found.labels[i] == found.labels[best]:
                left[i] *= factor(overlaps[best, i])

    fused = merge(method, found[:40], found[40:])
    assert fused.scores == pytest.approx(list(kept.values()))
    assert fused.boxes.tolist() == found.boxes[list(kept)].tolist()


def test_hard_nms_is_nms():
    found = crowd(0)
    kept = found[nms(found.boxes, found.scores, 0.3, found.labels)]
    assert merge(SoftNms(decay="hard"), found).scores.tolist() == kept.scores[kept.scores >= 0.001].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_wbf_agrees_with_a_naive_version_on_corners(seed):
    found, clusters = crowd(seed, angle=0), []

    def mean(rows):
        return np.average(to_xyxy(found.boxes[rows]), axis=0, weights=found.scores[rows])

    for i in np.argsort(-found.scores):
        own = [rows for rows in clusters if found.labels[rows[0]] == found.labels[i]]
        overlaps = iou(found.boxes[[i]], from_xyxy([mean(rows) for rows in own]))[0]
        if overlaps.max(initial=0) > 0.55:
            own[overlaps.argmax()].append(i)
        else:
            clusters.append([i])
    expected = sorted([found.scores[rows].mean() * min(len(rows), 2) / 2, *mean(rows)] for rows in clusters)

    fused = merge(Wbf(), found[:40], found[40:])
    assert np.column_stack([fused.scores, to_xyxy(fused.boxes)])[::-1] == pytest.approx(np.array(expected))


def test_score_voting_by_hand():
    fused = merge(
        SoftNms(voting=True),
        Detections.of([0, 0, 90, 20, 0], scores=0.9),
        Detections.of([10, 0, 90, 20, 0], scores=0.6),
    )
    vote = 0.6 / np.e  # the IoU is 0.8
    assert fused.boxes[0] == pytest.approx([10 * vote / (0.9 + vote), 0, 90, 20, 0])
    assert fused.scores == pytest.approx([0.9, 0.6 * 0.2])


def test_a_trusted_member_has_more_say_in_the_box():
    members = [Detections.of([x, 0, 90, 20, 0], scores=0.5) for x in (0, 8)]
    fused = merge(UNTRAINED.model_copy(update={"trust": (3, 1)}), *members)
    assert (fused.boxes[0, 0], *fused.scores) == pytest.approx((2, 0.5))


@pytest.mark.parametrize("method", AVERAGING)
def test_angles_average_across_the_wrap(method):
    members = [Detections.of([0, 0, 100, 10, np.radians(degrees)], scores=0.8) for degrees in (89, -89)]
    box = merge(method, *members).boxes[0]
    assert box[2:4] == pytest.approx([100, 10])
    assert abs(np.degrees(box[4])) > 89.3


@pytest.mark.parametrize("method", [Wbf(), UNTRAINED])
def test_near_squares_average_side_by_side(method):
    members = [Detections.of([0, 0, *sides, 0], scores=0.8) for sides in ((22, 20), (20, 24))]
    assert to_xyxy(merge(method, *members).boxes)[0] == pytest.approx([-10.5, -11, 10.5, 11])


@pytest.mark.parametrize("method", METHODS)
def test_crossed_boxes_both_survive(method):
    members = [Detections.of([0, 0, 100, 10, turn * np.pi / 4], scores=0.8) for turn in (1, -1)]
    assert sorted(merge(method, *members).boxes[:, 4]) == pytest.approx([-np.pi / 4, np.pi / 4], abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_only_the_ratio_of_weights_matters(method):
    first, second = (merge(method, crowd(0), crowd(1), weights=w).scores for w in ([2, 1], [0.2, 0.1]))
    assert first == pytest.approx(second)
    assert 0 <= first.min() < first.max() <= 1


@pytest.mark.parametrize("method", METHODS)
def test_images_do_not_sway_each_other(method):
    images = [(crowd(0), crowd(1)), (Detections.of(), Detections.of()), (crowd(2), Detections.of())]
    together = method(Pool.of([Stack.of(member) for member in zip(*images, strict=True)])).split()
    for fused, members in zip(together, images, strict=True):
        alone = merge(method, *members)
        assert (fused.scores, fused.boxes) == (pytest.approx(alone.scores), pytest.approx(alone.boxes))


@pytest.mark.parametrize("method", METHODS)
def test_equal_scores_do_not_depend_on_the_order_of_members(method):
    members = [Detections.of([x, 0, 100, 10, 0], scores=0.8) for x in (0, 9)]
    assert merge(method, *members).boxes.tolist() == merge(method, *members[::-1]).boxes.tolist()


@pytest.mark.long
@pytest.mark.parametrize("method", ["soft-nms", "wbf", "learned"])
def test_fifty_thousand_boxes_in_one_image_need_no_matrix(method):
    rng = np.random.default_rng(0)
    truth = Detections.of(rng.uniform([0, 0, 10, 10, -1], [8000, 8000, 40, 40, 1], (25_000, 5)))
    found = {
        name: Detections.of(
            truth.boxes + rng.normal(size=(25_000, 5)) * [2, 2, 1, 1, 0.05], 0, rng.random(25_000)
        )
        for name in "ab"
    }
    parts = [slice(start, start + 50) for start in range(0, 500, 50)]
    val = Dataset(("thing",), tuple(Sample(str(part), truth[part]) for part in parts), oriented=True)
    config = EnsembleConfig(method=method, calibrator="linear")
    fusion = fit_fusion(val, {name: [boxes[part] for part in parts] for name, boxes in found.items()}, config)
    tracemalloc.start()
    fused, peak = fusion.apply(found), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 20_000 < len(fused) <= 50_000
    assert peak < 200e6  # a matrix of single bytes would take 2,500 MB

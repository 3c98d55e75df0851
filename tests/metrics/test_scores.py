import numpy as np
import pytest
import shapely

from raydet.boxes import Detections, corners
from raydet.metrics import evaluate, own_thresholds


def row(places, **fields):
    """10 px squares along a line."""
    return Detections.of([[x, 0, 10, 10, 0] for x in places], **fields)


def naive_outcomes(truth, found, label, threshold):
    """The score and the IoU, or 0 if it is false, of each detection that counts; best first."""
    outcomes = []
    for objects, boxes in zip(truth, found, strict=True):
        objects, boxes, taken = objects[objects.labels == label], boxes[boxes.labels == label], set()
        shapes = shapely.polygons(corners(objects.boxes))
        for i in np.argsort(-boxes.scores):
            shape = shapely.Polygon(corners(boxes.boxes)[i])
            overlaps = [shape.intersection(other).area / shape.union(other).area for other in shapes] or [0]
            best = np.argmax(overlaps)
            if overlaps[best] < threshold:
                outcomes.append((boxes.scores[i], 0))
            elif not objects.difficult[best]:
                outcomes.append((boxes.scores[i], 0 if best in taken else overlaps[best]))
                taken.add(best)
    return sorted(outcomes, reverse=True)


@pytest.mark.parametrize("seed", range(4))
def test_scores_agree_with_a_naive_evaluator(seed):
    rng = np.random.default_rng(seed)
    truth, found = [], []
    for count in [0, 3, 8, 8, 5]:
        boxes, labels = (
            rng.uniform([0, 0, 10, 10, -2], [60, 60, 30, 30, 2], (count, 5)),
            rng.integers(0, 2, count),
        )
        truth.append(Detections.of(boxes, labels, difficult=rng.random(count) < 0.2))
        near = np.tile(boxes, (3, 1)) + rng.normal(0, [2, 2, 2, 2, 0.1], (3 * count, 5))
        found.append(
            Detections.of([*near, [9, 9, 9, 9, 0]], [*np.tile(labels, 3), 0], rng.random(3 * count + 1))
        )

    for label, scores in enumerate(evaluate(truth, found, ["a", "b"]).per_class.values()):
        objects = sum(((image.labels == label) & ~image.difficult).sum() for image in truth)
        for threshold, ap in [(0.75, scores.ap75), (0.5, scores.ap50)]:
            true = np.array([overlap > 0 for _, overlap in naive_outcomes(truth, found, label, threshold)])
            hits, tried = true.cumsum(), np.arange(1, len(true) + 1)
            assert ap == pytest.approx(sum((hits / tried)[i:].max() for i in np.flatnonzero(true)) / objects)
        assert scores.f1 == pytest.approx((2 * hits / (tried + objects)).max())
        eleven = [(hits / tried)[10 * hits >= tenth * objects].max(initial=0) for tenth in range(11)]
        assert scores.ap50_11pt == pytest.approx(np.mean(eleven))
        pairs = np.array([pair for pair in naive_outcomes(truth, found, label, 0.1) if pair[0] >= 0.001])
        bins = [pairs[(pairs[:, 0] > i / 25) & (pairs[:, 0] <= (i + 1) / 25)] for i in range(25)]
        gaps = [
            len(part) / len(pairs) * abs(part[:, 0].mean() - part[:, 1].mean()) for part in bins if len(part)
        ]
        assert scores.laece == pytest.approx(sum(gaps))


def test_both_kinds_of_ap():
    scores = evaluate([row(range(0, 400, 20))], [row(range(0, 380, 20))], ["a"])
    assert (scores.map50, scores.map50_95, scores.map50_11pt) == pytest.approx((0.95, 0.95, 10 / 11))


def test_an_overlap_of_exactly_the_threshold_is_true():
    tall = Detections.of([33, 70, 10, 60, 0]).upright()
    assert evaluate([tall], [Detections.of([33, 55, 10, 30, 0]).upright()], ["a"]).map50 == 1


def test_equal_scores_make_the_order_of_images_moot():
    truth, found = [row([0]), row([])], [row([0]), row([0])]
    assert evaluate(truth, found, ["a"]).map50 == evaluate(truth[::-1], found[::-1], ["a"]).map50 == 0.5


def test_laece_bins_are_closed_on_the_right():
    scores = evaluate([row([0])], [row([0, 50, 90], scores=[0.28, 0.29, 0.0005])], ["a"])
    assert scores.laece == pytest.approx((0.72 + 0.29) / 2)


def test_operating_points():
    truth, found = [row([0, 20])], [row([0, 20, 40, 60], scores=[0.9, 0.7, 0.3, 0.2], labels=[0, 0, 0, 1])]
    assert own_thresholds(truth, found, ["a", "absent"]) == pytest.approx({"a": 0.5, "absent": 0.5})
    best = evaluate(truth, found, ["a", "absent"])
    assert (best.operating_point, best.map50, best.f1, best.per_class["absent"].ap50) == (
        "best F1",
        1,
        1,
        None,
    )
    stored = evaluate(truth, found, ["a", "absent"], {"a": 0.9, "absent": 0.9})
    assert stored.operating_point == "stored thresholds"
    assert (stored.precision, stored.recall, stored.f1, stored.laece_operating) == pytest.approx(
        (1, 0.5, 2 / 3, 0.1)
    )


def test_no_boxes_are_not_perfect_calibration():
    nothing = evaluate([row([0])], [row([])], ["a"])
    assert (nothing.laece, nothing.laece_operating) == (None, None)
    timid = evaluate([row([0])], [row([0], scores=[0.3])], ["a"], {"a": 0.5})
    assert (timid.laece, timid.laece_operating) == (pytest.approx(0.7), None)


@pytest.mark.parametrize(("truth", "found"), [([row([0])], [row([])]), ([row([])], [row([0])]), ([], [])])
def test_nothing_to_match_scores_zero(truth, found):
    scores = evaluate(truth, found, ["a"])
    assert (scores.map50, scores.map50_11pt, scores.f1) == (0, 0, 0)


def test_one_lucky_box_sets_no_threshold():
    """Each class's last box is true, below a hundred false ones: one has 2 objects, and one has 30."""
    places = np.arange(30) * 20
    truth = [row(places, labels=0), row(places[:2], labels=1), row(places, labels=2)]
    noise = {"places": [*range(1000, 1100), 0], "scores": np.linspace(0.2, 0.1, 101)}
    found = [
        row(places, labels=0, scores=0.8),
        *(row(noise["places"], labels=i, scores=noise["scores"]) for i in (1, 2)),
    ]
    assert own_thresholds(truth, found, "abc") == pytest.approx({"a": 0.4, "b": 0.5, "c": 0.5})
    assert evaluate(truth, found, "abc").unlearnt == ["b", "c"]

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import affinity

from raydet.boxes import (
    Detections,
    canonical,
    corners,
    from_polygon,
    from_xyxy,
    intersection,
    iou,
    is_upright,
    nms,
    to_xyxy,
    transform,
    upright,
)

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
# Whole numbers and eighths of a turn make edges that touch or coincide.
places = st.floats(-30, 30) | st.integers(-6, 6)
sides = st.floats(0.5, 60) | st.integers(1, 8)
angles = st.floats(-7, 7) | st.integers(-8, 8).map(lambda eighths: eighths * np.pi / 4)
boxes = st.tuples(places, places, sides, sides, angles).map(lambda box: np.array([box], dtype=float))


def polygon(box):
    cx, cy, w, h, angle = np.ravel(box)
    turned = affinity.rotate(shapely.box(-w / 2, -h / 2, w / 2, h / 2), angle, (0, 0), use_radians=True)
    return affinity.translate(turned, cx, cy)


def shared_area(first, second):
    return shapely.intersection(first, second, grid_size=1e-9).area


def same_shape(first, second, tolerance=1e-6):
    return shapely.hausdorff_distance(first, second) < tolerance


@seeded
@given(boxes, boxes)
def test_overlap_agrees_with_shapely(first, second):
    a, b = polygon(first), polygon(second)
    area = shared_area(a, b)
    assert intersection(first, second)[0, 0] == pytest.approx(area, abs=1e-6)
    assert iou(first, second)[0, 0] == pytest.approx(area / (a.area + b.area - area), abs=1e-6)


@seeded
@given(boxes, boxes)
def test_overlap_is_symmetric_and_the_same_far_away(first, second):
    far = np.array([50_000, 50_000, 0, 0, 0])
    assert iou(second + far, first + far) == pytest.approx(iou(first, second), abs=1e-8)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([0, 0, 100, 20, 0], [40, 0, 100, 20, 0], 0.4286),
        ([0, 0, 10, 10, 0], [0, 0, 10, 10, np.pi / 4], 0.7071),
        ([0, 0, 100, 10, np.pi / 4], [0, 0, 100, 10, -np.pi / 4], 0.0526),
        ([0, 0, 10, 10, 0], [10, 0, 10, 10, 0], 0),
        ([0, 0, 10, 0, 0.3], [0, 0, 10, 0, 0.3], 0),
        ([0, 0, 0, 0, 0], [0, 0, 10, 10, 1], 0),
    ],
)
def test_known_overlaps(first, second, expected):
    assert iou(canonical(first), canonical(second))[0, 0] == pytest.approx(expected, abs=5e-5)


@seeded
@given(boxes)
def test_canonical_form_keeps_the_shape(box):
    result = canonical(box)
    assert result[0, 2] >= result[0, 3]
    assert -np.pi / 2 <= result[0, 4] < np.pi / 2
    assert same_shape(shapely.Polygon(corners(result)[0]), polygon(box))
    assert canonical(result) == pytest.approx(result)


@pytest.mark.parametrize(("w", "h"), [(30, 10), (10, 10)])
@pytest.mark.parametrize("degrees", [0, 20, -70, 90])
def test_each_spelling_of_a_box_has_one_form(w, h, degrees):
    spellings = [[1, 2, w, h, degrees], [1, 2, h, w, degrees + 90], [1, 2, w, h, degrees + 180]]
    forms = canonical([[*box[:4], np.radians(box[4])] for box in spellings])
    assert forms == pytest.approx(np.tile(forms[0], (3, 1)))


def test_a_positive_angle_turns_clockwise_on_screen():
    right_end = corners(np.array([[0, 0, 20, 0, np.pi / 6]]))[0, 1]
    assert right_end == pytest.approx([10 * 3**0.5 / 2, 5])


@seeded
@given(boxes)
def test_hulls_and_polygons(box):
    shape = polygon(box)
    assert to_xyxy(box)[0] == pytest.approx(shape.bounds, abs=1e-9)
    assert same_shape(polygon(upright(box)), shape.envelope)
    assert is_upright(upright(box)).all()
    assert same_shape(polygon(from_polygon(shape.exterior.coords)), shape, 1e-3)


def test_corners_in_either_order_make_one_box():
    assert from_xyxy([[10, 20, 14, 50], [14, 50, 10, 20]]).tolist() == [[12, 35, 30, 4, -np.pi / 2]] * 2
    assert is_upright(canonical([[0, 0, 9, 3, 1.571], [0, 0, 9, 3, 0.01]])).tolist() == [True, False]


@seeded
@given(boxes, angles, st.floats(0.2, 3), st.sampled_from([1, -1]))
def test_transform_moves_the_shape(box, turn, scale, mirror):
    cos, sin = scale * np.cos(turn), scale * np.sin(turn)
    matrix = np.array([[mirror * cos, -sin, 5], [mirror * sin, cos, -8]])
    expected = affinity.affine_transform(polygon(box), [*matrix[:, :2].ravel(), 5, -8])
    assert same_shape(polygon(transform(box, matrix)), expected)


@pytest.mark.parametrize("limit", [None, 0, 5])
def test_nms_agrees_with_a_naive_one(limit):
    rng = np.random.default_rng(0)
    found = canonical(rng.uniform([0, 0, 5, 5, -2], [40, 40, 30, 30, 2], (60, 5)))
    scores, labels, shapes = rng.integers(0, 9, 60) / 9, rng.integers(0, 2, 60), list(map(polygon, found))
    kept = []
    for i in sorted(range(60), key=lambda i: -scores[i]):
        rivals = [shapes[k] for k in kept if labels[k] == labels[i]]
        if all(shared_area(shapes[i], other) / shapes[i].union(other).area <= 0.3 for other in rivals):
            kept.append(i)
    assert nms(found, scores, 0.3, labels, limit).tolist() == kept[:limit]


def test_no_boxes_are_no_special_case():
    none = Detections.concatenate([Detections.of(), Detections.of()]).upright().transform(np.eye(2, 3))
    assert none.boxes.shape == (0, 5)
    assert iou(none.boxes, canonical([0, 0, 1, 1, 0])).shape == (0, 1)
    assert nms(none.boxes, none.scores, 0.5).tolist() == []

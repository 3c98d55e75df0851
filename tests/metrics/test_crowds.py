import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from raydet.boxes import Detections
from raydet.data.io.legend import Legend
from raydet.judging.evaluate import read_sources
from raydet.metrics import evaluate, match
from raydet.metrics.bootstrap import resampled_map50
from raydet.metrics.mistakes import confusion
from raydet.metrics.sizes import map50_by_size


@pytest.mark.parametrize("seed", range(3))
def test_each_box_counts_as_it_does_in_pycocotools(tmp_path, seed):
    rng, objects, results = np.random.default_rng(seed), [], []
    for image in range(4):
        # Objects lie apart, where VOC's and COCO's matching agree. Crowds lie anywhere, over them too.
        single = [[50 * i, 50 * j, *rng.uniform(15, 30, 2)] for i in range(3) for j in range(2)]
        crowds = rng.uniform([0, 0, 30, 30], [90, 50, 90, 70], (2, 4)).tolist()
        for box in single + crowds:
            entry = {"image_id": image, "category_id": int(rng.integers(1, 3)), "bbox": box}
            objects.append({**entry, "id": len(objects) + 1, "area": 1, "iscrowd": int(box in crowds)})
            near = box + rng.normal(0, 2, (3, 4))
            for one in [*near, *rng.uniform([0, 0, 5, 5], [130, 90, 20, 20], (2, 4))]:
                results.append({**entry, "bbox": one.tolist(), "score": rng.random()})
    labels, saved = tmp_path / "gt.json", tmp_path / "dt.json"
    images = [{"id": image, "file_name": f"{image}.jpg"} for image in range(4)]
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    labels.write_text(json.dumps({"images": images, "categories": categories, "annotations": objects}))
    saved.write_text(json.dumps(results))

    oracle = COCOeval(COCO(labels), COCO(labels).loadRes(str(saved)), "bbox")
    oracle.params.areaRng = oracle.params.areaRng[:1]
    oracle.evaluate()
    judged = list(filter(None, oracle.evalImgs))
    order = np.argsort(np.concatenate([one["dtIds"] for one in judged]))
    matched, ignored = (
        np.hstack([one[key] for one in judged])[:, order] > 0 for key in ("dtMatches", "dtIgnore")
    )

    [judged] = read_sources(labels, [saved], None, {}, (), Legend(labels)).values()
    dataset, found = judged.dataset, judged.found
    matches = match(dataset.truth, found)
    assert ignored[0].sum() > 20
    for row, threshold in enumerate(oracle.params.iouThrs):
        true, counted = matches.outcomes(threshold)
        assert counted.tolist() == (~ignored[row])[matches.rows].tolist()
        assert true.tolist() == (matched[row] & ~ignored[row])[matches.rows].tolist()


def test_a_box_in_a_crowd_changes_no_figure():
    truth = [Detections.of([[20, 20, 20, 10, 0], [200, 200, 200, 100, 0.5]], crowd=[False, True])]
    found = [Detections.of([[20, 20, 20, 10, 0], [210, 200, 20, 10, 1]], scores=[0.8, 0.9])]
    scores = evaluate(truth, found, ["a"])
    assert (scores.map50_95, scores.f1, scores.laece) == pytest.approx((1, 1, 0.2))
    assert np.isnan(match(truth, found).row_targets()).tolist() == [False, True]
    assert confusion(truth, found, 1).tolist() == [[1, 0], [0, 0]]
    assert map50_by_size(truth, found) == {"small": 1, "medium": None, "large": None}
    assert resampled_map50(truth, found, np.array([0]), np.array([[1]])).tolist() == [1]


def test_a_crowd_is_difficult_and_stays_a_crowd():
    objects = Detections.of([[0, 0, 2, 1, 0]] * 2, crowd=[False, True])
    plain = Detections(objects.boxes, objects.labels, objects.scores, objects.difficult)
    joined = Detections.concatenate([objects[::-1].upright(), plain])
    assert joined.difficult.tolist() == [True, False, False, True]
    assert joined.crowd.tolist() == [True, False, False, False]

import numpy as np
import pytest

from raydet.boxes import Detections, is_upright
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset, Sample
from raydet.ensemble import Fusion, fit_fusion, refit
from raydet.errors import UserError
from raydet.metrics import evaluate

OBJECTS = [[20, 20, 30, 10, 0], [80, 20, 30, 10, 0]]
DATASET = Dataset(("a", "absent"), tuple(Sample(str(i), Detections.of(OBJECTS)) for i in range(10)), True)
TRUTH = [sample.objects for sample in DATASET.samples]
# Each finds one object. The bold member's false alarm outscores the timid member's true box.
FOUND = {
    "bold": [Detections.of([OBJECTS[0], [20, 90, 30, 10, 1]], scores=[0.95, 0.6])] * 10,
    "timid": [Detections.of([OBJECTS[1], [80, 90, 30, 10, 1]], scores=[0.3, 0.1])] * 10,
}


@pytest.mark.parametrize(("calibrator", "map50"), [("none", 0.5 + 0.5 * 2 / 3), ("linear", 1)])
def test_calibration_makes_members_comparable(calibrator, map50):
    fusion = fit_fusion(DATASET, FOUND, EnsembleConfig(method="soft-nms", calibrator=calibrator))
    assert evaluate(TRUTH, fusion.apply_all(FOUND), DATASET.classes).map50 == pytest.approx(map50)


def test_thresholds_are_those_of_best_f1():
    fusion = fit_fusion(DATASET, FOUND, EnsembleConfig(method="soft-nms", calibrator="none"))
    assert fusion.thresholds == pytest.approx({"a": 0.2, "absent": 0.2})
    fused = fusion.apply_all(FOUND)[0]
    assert fusion.operating(fused).scores.tolist() == [0.95, 0.6, 0.3]
    assert fusion.operating(fused, 0.6).scores.tolist() == [0.95, 0.6]
    assert len(fusion.operating(fused, 0)) == 4


def test_the_file_is_the_same_in_any_order_and_reads_back():
    fusion = fit_fusion(DATASET, FOUND, EnsembleConfig())
    text = fit_fusion(DATASET, dict(reversed(FOUND.items())), EnsembleConfig()).model_dump_json()
    assert text == fusion.model_dump_json()
    assert Fusion.model_validate_json(text) == fusion


def test_members_without_detections(caplog):
    silent = [Detections.of()] * 10
    fusion = fit_fusion(DATASET, {**FOUND, "silent": silent}, EnsembleConfig())
    assert evaluate(TRUTH, fusion.apply_all({**FOUND, "silent": silent}), DATASET.classes).map50 == 1
    assert "silent: 0 detections are too few" in caplog.text
    alone = fit_fusion(DATASET, {"silent": silent}, EnsembleConfig())
    assert len(alone.operating(alone.apply({"silent": Detections.of()}))) == 0
    with pytest.raises(UserError, match="members are 'silent', not 'other'"):
        alone.apply({"other": Detections.of()})


def test_upright_data_gives_upright_boxes():
    fusion = fit_fusion(
        Dataset(DATASET.classes, DATASET.samples, False),
        FOUND,
        EnsembleConfig(method="soft-nms", calibrator="none"),
    )
    assert np.array_equal(is_upright(fusion.apply_all(FOUND)[0].boxes), [True] * 4)


@pytest.mark.parametrize("method", ["auto", "nms", "gaussian-nms", "voting", "wbf", "learned"])
@pytest.mark.parametrize("images", [1, 3])
def test_tiny_val_sets_and_silent_members(method, images):
    dataset = Dataset(DATASET.classes, DATASET.samples[:images], True)
    found = {"bold": FOUND["bold"][:images], "silent": [Detections.of()] * images}
    fusion = fit_fusion(dataset, found, EnsembleConfig(method=method))
    assert Fusion.model_validate_json(fusion.model_dump_json()) == fusion
    assert evaluate(dataset.truth, fusion.apply_all(found), dataset.classes).map50 == 0.5
    assert len(fusion.apply(dict.fromkeys(found, Detections.of()))) == 0


def test_the_paper_is_one_setting():
    paper = fit_fusion(DATASET, FOUND, EnsembleConfig(method="paper"))
    assert paper == fit_fusion(DATASET, FOUND, EnsembleConfig(method="soft-nms", calibrator="linear"))
    assert (paper.method.iou, paper.fused.shared.kind) == (0.3, "none")
    assert paper.members["bold"].shared.slope == pytest.approx(1 / 0.35)


def test_a_written_fusion():
    written = {"members": {"a": {"kind": "none"}}, "method": {"kind": "soft-nms", "iou": 1}}
    fusion = Fusion(classes=["a"], oriented=True, thresholds={"a": 0.7}, **written)
    assert fusion.operating(fusion.apply({"a": FOUND["bold"][0]})).scores.tolist() == [0.95]


def test_percentages_cannot_be_fused_raw():
    with pytest.raises(UserError, match="outside 0 to 1"):
        fit_fusion(
            DATASET, {"a": [Detections.of(OBJECTS, scores=90)] * 10}, EnsembleConfig(calibrator="none")
        )


@pytest.mark.parametrize("budget", [None, 0.2])
def test_a_refit_calibrates_the_new_scores_and_keeps_each_class_s_false_alarms(budget):
    rng = np.random.default_rng(0)
    dataset = Dataset(("a",), tuple(Sample(str(i), Detections.of(OBJECTS)) for i in range(60)), True)
    boxes = [*OBJECTS, [20, 90, 30, 10, 1], [80, 90, 30, 10, 1]]
    scores = 1 / (1 + np.exp(rng.normal([-1, -1, 1, 1], 1, (60, 4))))
    before = {"one": [Detections.of(boxes, scores=own) for own in scores]}
    after = {"one": [Detections.of(boxes, scores=own**3) for own in scores]}
    old = fit_fusion(dataset, before, EnsembleConfig(false_alarms=budget))

    def counts(fusion, found):
        passed = Detections.concatenate(map(fusion.operating, fusion.apply_all(found)))
        return (passed.boxes[:, 1] == 20).sum(), (passed.boxes[:, 1] == 90).sum()

    true, false = counts(old, before)
    assert counts(old, after)[0] < 0.7 * true
    assert counts(refit(dataset, after, old, before), after) == (pytest.approx(true, abs=6), false)


@pytest.mark.parametrize("threshold", [0.15, 0.2, 0.5, 0.7, 0.99])
def test_a_threshold_stays_where_the_boxes_do(threshold):
    fusion = fit_fusion(DATASET, FOUND, EnsembleConfig(method="soft-nms", calibrator="none"))
    fusion = fusion.model_copy(update={"thresholds": dict.fromkeys(DATASET.classes, threshold)})
    assert refit(DATASET, FOUND, fusion, FOUND).thresholds == fusion.thresholds


@pytest.mark.parametrize("kind", ["none", "linear", "isotonic", "platt"])
def test_the_fused_scores_keep_their_kind_of_calibrator(kind):
    fusion = fit_fusion(DATASET, FOUND, EnsembleConfig(method="soft-nms", fused_calibrator=kind))
    assert refit(DATASET, FOUND, fusion, FOUND).fused.shared.kind == kind

"""On generated detectors whose mistakes are independent."""

from dataclasses import replace

import numpy as np
import pytest

from raydet.boxes import Detections
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset, Sample
from raydet.ensemble import cross_validated, fit_fallbacks, fit_fusion
from raydet.errors import UserError
from raydet.metrics import evaluate
from raydet.metrics.mistakes import mistakes

RECALLS = {"good": 0.85, "fair": 0.7, "weak": 0.5}


def generated(seed, images=60):
    rng = np.random.default_rng(seed)

    def boxes(count):
        return rng.uniform([0, 0, 25, 15, -2], [600, 600, 60, 25, 2], (count, 5))

    def detect(objects, recall):
        seen = objects[rng.random(len(objects)) < recall]
        near = seen.boxes + rng.normal(0, [1.5, 1.5, 2, 1, 0.04], seen.boxes.shape)
        hits = Detections.of(near, seen.labels, rng.beta(4, 2, len(seen)))
        return Detections.concatenate(
            [hits, Detections.of(boxes(6), rng.integers(0, 2, 6), rng.beta(2, 4, 6))]
        )

    truth = [Detections.of(boxes(5), rng.integers(0, 2, 5)) for _ in range(images)]
    found = {name: [detect(objects, recall) for objects in truth] for name, recall in RECALLS.items()}
    return Dataset(("a", "b"), tuple(Sample(str(i), objects) for i, objects in enumerate(truth)), True), found


VAL, FOUND = generated(0)
TEST, TEST_FOUND = generated(1)


@pytest.fixture(scope="module")
def fusion():
    return fit_fusion(VAL, FOUND, EnsembleConfig())


def scores(found, thresholds=None):
    return evaluate(TEST.truth, found, TEST.classes, thresholds)


def test_auto_beats_the_members_and_the_paper_on_unseen_images(fusion):
    fused = scores(fusion.apply_all(TEST_FOUND), fusion.thresholds)
    paper = scores(fit_fusion(VAL, FOUND, EnsembleConfig(method="paper")).apply_all(TEST_FOUND))
    best = scores(TEST_FOUND["good"])
    assert fused.map50 > max(paper.map50, best.map50 + 0.1)
    assert fused.map75 > paper.map75
    assert fused.laece < best.laece / 3
    assert any(trial.recipe.members == ("good",) for trial in fusion.selection.trials)


def test_random_boxes_and_copies_change_nothing(fusion):
    more = {**FOUND, "random": TEST_FOUND["good"], "copy": [boxes[::-1] for boxes in FOUND["fair"]]}
    padded = fit_fusion(VAL, more, EnsembleConfig())
    assert set(padded.selection.left_out) == {"random", "copy"}
    assert padded.model_copy(update={"selection": fusion.selection}) == fusion
    assert padded.apply_all(more)[0].scores.tolist() == fusion.apply_all(FOUND)[0].scores.tolist()


def test_a_rounded_and_cut_copy_is_left_out():
    cut = [replace(boxes, boxes=boxes.boxes.round(2))[boxes.scores > 0.5] for boxes in FOUND["good"]]
    fusion = fit_fusion(VAL, {"cut": cut, "good": FOUND["good"]}, EnsembleConfig())
    assert fusion.selection.left_out == {"cut": "its boxes are those of good"}


def test_calibration_leaves_a_lone_members_ap_as_it_is():
    alone = fit_fusion(VAL, {"good": FOUND["good"]}, EnsembleConfig(iou=1))
    assert scores(alone.apply_all({"good": TEST_FOUND["good"]})).map50 == scores(TEST_FOUND["good"]).map50


def test_a_perfect_member_is_used_alone():
    assert list(fit_fusion(VAL, {**FOUND, "oracle": VAL.truth}, EnsembleConfig()).members) == ["oracle"]


def test_unlike_folds_do_not_favour_a_lone_member():
    """One fold is full of confident false alarms, and the second member adds only a few objects."""

    def members(found):
        rng = np.random.default_rng(2)

        def alarms():
            boxes = rng.uniform([0, 0, 25, 15, -2], [600, 600, 60, 25, 2], (12, 5))
            return Detections.of(boxes, rng.integers(0, 2, 12), rng.beta(3, 3, 12))

        good = [Detections.concatenate([boxes, alarms()]) for boxes in found["good"][:12]] + found["good"][
            12:
        ]
        return {"good": good, "rare": [boxes[: index % 3 == 0] for index, boxes in enumerate(found["fair"])]}

    fusion, unseen = fit_fusion(VAL, members(FOUND), EnsembleConfig()), members(TEST_FOUND)
    assert len(fusion.members) == 2
    assert scores(fusion.apply_all(unseen)).map50 > scores(unseen["good"]).map50


def test_scores_on_other_scales_fuse_as_well(fusion):
    def rescaled(found):
        changes = {"good": lambda scores: 100 * scores, "fair": np.log, "weak": lambda scores: 9 * scores - 4}
        return {
            name: [replace(one, scores=changes[name](one.scores)) for one in found[name]] for name in found
        }

    fused = fit_fusion(VAL, rescaled(FOUND), EnsembleConfig()).apply_all(rescaled(TEST_FOUND))
    assert scores(fused).map50 == pytest.approx(scores(fusion.apply_all(TEST_FOUND)).map50, abs=0.01)


@pytest.mark.parametrize(
    ("budget", "members"), [(15, {"weak"}), (45, {"fair", "weak"}), (75, {"good", "fair"})]
)
def test_the_best_members_within_a_latency_budget(budget, members):
    latency = {"good": 44, "fair": 30, "weak": 10}
    assert set(fit_fusion(VAL, FOUND, EnsembleConfig(latency_ms=budget), latency).members) == members


@pytest.mark.parametrize(
    ("latency", "cause"),
    [({"good": 1}, "latency of 'fair', 'weak'"), (dict.fromkeys(FOUND, 9), "No member fits")],
)
def test_a_budget_that_cannot_be_met(latency, cause):
    with pytest.raises(UserError, match=cause):
        fit_fusion(VAL, FOUND, EnsembleConfig(latency_ms=5), latency)


@pytest.mark.parametrize("budget", [0, 0.1, 1])
def test_a_budget_of_false_alarms_is_used_and_kept(budget):
    fusion = fit_fusion(VAL, FOUND, EnsembleConfig(method="wbf", false_alarms=budget))
    _, false = mistakes(VAL.truth, [fusion.operating(boxes) for boxes in fusion.apply_all(FOUND)])
    assert budget / 2 <= len(false.boxes) / len(VAL.samples) <= budget


def test_a_fold_is_scored_without_its_own_labels(fusion):
    blind = replace(
        VAL, samples=(*(replace(one, objects=Detections.of()) for one in VAL.samples[:12]), *VAL.samples[12:])
    )
    first, second = (cross_validated(dataset, FOUND, fusion) for dataset in (VAL, blind))
    assert first[0].scores == pytest.approx(second[0].scores)
    assert first[-1].scores[0] != pytest.approx(second[-1].scores[0])


def test_fallbacks(fusion):
    fallbacks = fit_fallbacks(VAL, FOUND, fusion, EnsembleConfig())
    names = sorted("+".join(one.members) for one in fallbacks)
    assert names == ["fair", "fair+good", "fair+weak", "good", "good+weak", "weak"]
    for one in fallbacks:
        fused = scores(one.apply_all({name: TEST_FOUND[name] for name in one.members}), one.thresholds)
        assert fused.f1 > max(scores(TEST_FOUND[name]).f1 for name in one.members) - 0.04
        rest = fit_fallbacks(VAL, FOUND, one, EnsembleConfig())
        assert len(rest) == {1: 0, 2: 2}[len(one.members)]

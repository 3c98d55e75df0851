"""On generated detectors whose mistakes are independent."""

from dataclasses import replace
from itertools import chain, combinations

import numpy as np
import pytest

from raydet.boxes import Detections
from raydet.bundle.manifest import Manifest
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset, Sample
from raydet.ensemble import Fusion, cross_validated, fit_fallbacks, fit_fusion
from raydet.ensemble.fit import _in_sample, fit_with_held_out
from raydet.ensemble.folds import Fitter
from raydet.ensemble.sample import for_search
from raydet.ensemble.spec import FusionSpec
from raydet.errors import UserError
from raydet.metrics import evaluate, match, own_thresholds
from raydet.metrics.blocks import Blocks
from raydet.metrics.curve import Curve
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
    folds = Blocks.of(VAL.samples).folds
    moved = [
        replace(one, objects=one.objects.transform(np.array([[1, 0, 900], [0, 1, 0]]))) if fold == 0 else one
        for one, fold in zip(VAL.samples, folds, strict=True)
    ]
    first, second = (cross_validated(one, FOUND, fusion) for one in (VAL, replace(VAL, samples=moved)))
    assert first[folds.argmin()].scores == pytest.approx(second[folds.argmin()].scores)
    assert first[folds.argmax()].scores[0] != pytest.approx(second[folds.argmax()].scores[0])


def with_objects_in(rows, seed, images=100):
    """The other images are clean, but keep their false alarms. The names put `rows` first."""
    dataset, found = generated(seed, images)
    clean = [index not in rows for index in range(images)]
    samples = [
        replace(one, objects=one.objects[:0]) if empty else one
        for one, empty in zip(dataset.samples, clean, strict=True)
    ]
    return replace(dataset, samples=tuple(samples)), {
        name: [one[-6:] if empty else one for one, empty in zip(boxes, clean, strict=True)]
        for name, boxes in found.items()
    }


def test_objects_that_sort_first_fuse_as_well_as_scattered_ones():
    dataset, found = with_objects_in(range(12), seed=3)
    names = np.random.default_rng(0).permutation(100).astype(str)
    samples = tuple(replace(one, name=name) for one, name in zip(dataset.samples, names, strict=True))
    first, scattered = (
        evaluate(one.truth, cross_validated(one, found, fit_fusion(one, found, EnsembleConfig())), "ab").map50
        for one in (dataset, replace(dataset, samples=samples))
    )
    assert first == pytest.approx(scattered, abs=0.03)
    assert first > evaluate(dataset.truth, found["good"], "ab").map50


def assert_no_worse_than_the_best_member(dataset, found):
    fusion, truth = fit_fusion(dataset, found, EnsembleConfig()), dataset.truth
    fused = evaluate(truth, fusion.apply_all(found), "ab", fusion.thresholds)
    members = (evaluate(truth, boxes, "ab", own_thresholds(truth, boxes, "ab")) for boxes in found.values())
    best = max(members, key=lambda scores: scores.map50)
    assert fused.map50 >= best.map50 - 0.02
    assert fused.f1 >= best.f1 - 0.02
    assert evaluate(truth, cross_validated(dataset, found, fusion), "ab").map50 >= best.map50 - 0.05
    assert fusion.selection.trials[0].recipe == fusion.recipe
    assert {*fusion.members, *fusion.selection.left_out} == set(found)


@pytest.mark.parametrize("seed", range(8))
def test_auto_is_never_clearly_worse_than_the_best_member(seed):
    """With objects in one to four images, no dealing of folds can help."""
    assert_no_worse_than_the_best_member(*with_objects_in(range(1 + seed % 4), seed, images=40))


def test_nor_is_it_when_one_fold_has_every_object(monkeypatch):
    monkeypatch.setattr(Blocks, "of", lambda _: Blocks(np.arange(100), np.arange(100) // 20, ""))
    assert_no_worse_than_the_best_member(*with_objects_in(range(12), seed=3))


def test_a_rare_class_takes_the_pooled_threshold():
    truth = [one[(one.labels == 0) | (index < 2)] for index, one in enumerate(VAL.truth)]
    samples = tuple(replace(one, objects=kept) for one, kept in zip(VAL.samples, truth, strict=True))
    dataset, found = replace(VAL, samples=samples), {"good": FOUND["good"]}
    fusion = fit_fusion(dataset, found, EnsembleConfig(method="nms", calibrator="none", iou=1))
    matches = match(truth, fusion.apply_all(found))
    assert fusion.thresholds["b"] == Curve.of(matches, sum(map(len, truth)), 0.5).best_threshold()


def test_any_survivors_answer_with_the_best_that_they_can_do():
    """A weak member has the first name."""

    def poor(found):
        return [boxes[::2] for boxes in found["fair"]]

    val = {"a-weak": FOUND["weak"], "fair": FOUND["fair"], "good": FOUND["good"], "poor": poor(FOUND)}
    test = {"a-weak": TEST_FOUND["weak"], **TEST_FOUND, "poor": poor(TEST_FOUND)}
    config = EnsembleConfig(method="learned", calibrator="platt")
    fusion = fit_fusion(VAL, val, config)
    manifest = Manifest.model_construct(fusion=fusion, fallbacks=fit_fallbacks(VAL, val, fusion, config))
    assert list(manifest.fusion_for(["a-weak", "good"]).members) == ["a-weak", "good"]
    for survivors in chain(*(combinations(val, size) for size in (1, 2, 3))):
        one = manifest.fusion_for(survivors)
        fused = scores(one.apply_all({name: test[name] for name in one.members}))
        assert fused.map50 >= max(scores(test[name]).map50 for name in survivors) - 1e-9


def test_fallbacks(fusion):
    fallbacks = fit_fallbacks(VAL, FOUND, fusion, EnsembleConfig())
    names = sorted("+".join(one.members) for one in fallbacks)
    assert names == ["fair", "fair+good", "fair+weak", "good", "good+weak", "weak"]
    for one in fallbacks:
        fused = scores(one.apply_all({name: TEST_FOUND[name] for name in one.members}), one.thresholds)
        assert fused.f1 > max(scores(TEST_FOUND[name]).f1 for name in one.members) - 0.04
        rest = fit_fallbacks(VAL, FOUND, one, EnsembleConfig())
        assert len(rest) == {1: 0, 2: 2}[len(one.members)]


def test_a_member_alone_keeps_its_own_f1_beside_a_rare_class():
    """The classes' scores mean unlike things, so a calibrator for each would move the pooled threshold."""
    dataset, found = generated(4, images=30)
    samples = [
        replace(one, objects=one.objects[(one.objects.labels == 0) | (index < 2)])
        for index, one in enumerate(dataset.samples)
    ]
    dataset = replace(dataset, samples=tuple(samples))
    found = {"good": found["good"]}
    fusion = _in_sample(Fitter(dataset, found), FusionSpec.alone("good"), EnsembleConfig())
    own = evaluate(dataset.truth, found["good"], "ab", own_thresholds(dataset.truth, found["good"], "ab"))
    assert evaluate(dataset.truth, fusion.apply_all(found), "ab", fusion.thresholds).f1 == own.f1


VIEWS = {"a": FOUND["good"], "a@mirror": FOUND["fair"], "a@zoom-130": FOUND["weak"]}


def test_views_that_help_stay_and_one_that_repeats_its_member_goes():
    fusion = fit_fusion(VAL, {**VIEWS, "a@zoom-75": FOUND["good"]}, EnsembleConfig())
    assert list(fusion.members) == list(VIEWS)
    assert fusion.selection.left_out == {"a@zoom-75": "it adds too little on val for its latency"}


def test_a_view_with_its_members_boxes_is_no_copy():
    blind = [replace(one, scores=np.random.default_rng(len(one)).random(len(one))) for one in FOUND["good"]]
    fusion = fit_fusion(VAL, {"a": FOUND["good"], "a@mirror": blind, "b": blind}, EnsembleConfig())
    assert fusion.selection.left_out["b"] == "its boxes are those of a"
    assert "those of" not in fusion.selection.left_out.get("a@mirror", "")


def test_a_small_gain_earns_a_quick_view_its_place_but_not_a_slow_one():
    """The member misses one object in 500, and the view finds it."""
    dataset, _ = generated(2, images=100)
    found = {"a": [dataset.truth[0][1:], *dataset.truth[1:]], "a@mirror": dataset.truth}
    config = EnsembleConfig(method="wbf", per_class=False)
    kept = [list(fit_fusion(dataset, found, config, {"a": 100, "a@mirror": ms}).members) for ms in (5, 900)]
    assert kept == [["a", "a@mirror"], ["a"]]


def test_views_keep_to_the_latency_budget():
    latency = {"a": 10, "a@mirror": 10, "a@zoom-130": 17}
    assert list(fit_fusion(VAL, VIEWS, EnsembleConfig(latency_ms=30), latency).members) == ["a", "a@mirror"]


def test_a_members_weight_is_its_views_too():
    found = {"a@mirror": FOUND["good"], "a@zoom-75": FOUND["fair"], "b": FOUND["weak"]}
    fusion = fit_fusion(VAL, found, EnsembleConfig(method="wbf", calibrator="platt", weights={"a": 3}))
    assert fusion.weights == {"a@mirror": 3, "a@zoom-75": 3}


def with_faint_boxes(found, seed):
    rng = np.random.default_rng(seed)

    def faint():
        boxes = rng.uniform([0, 0, 25, 15, -2], [600, 600, 60, 25, 2], (150, 5))
        return Detections.of(boxes, rng.integers(0, 2, 150), rng.uniform(0.001, 0.02, 150))

    return [Detections.concatenate([boxes, faint()]) for boxes in found]


def test_views_leave_out_faint_boxes_at_no_cost_and_plain_members_do_not():
    val = {"a": with_faint_boxes(FOUND["good"], 0), "a@mirror": with_faint_boxes(FOUND["fair"], 1)}
    test = {"a": with_faint_boxes(TEST_FOUND["good"], 2), "a@mirror": with_faint_boxes(TEST_FOUND["fair"], 3)}
    fusion = Fusion.model_validate_json(fit_fusion(VAL, val, EnsembleConfig()).model_dump_json())
    fused, whole = fusion.apply_all(test), Fitter(VAL, val).fit(fusion.recipe).apply_all(test)
    assert sum(map(len, fused)) < 0.7 * sum(len(boxes) for one in test.values() for boxes in one)
    assert scores(fused).map50 == pytest.approx(scores(whole).map50, abs=0.005)
    plain = fit_fusion(VAL, {"a": val["a"], "a@mirror": val["a"]}, EnsembleConfig())
    assert list(plain.members) == ["a"]
    assert "floors" not in plain.model_dump()


def test_a_large_val_is_searched_on_a_sample_and_fitted_whole(fusion, monkeypatch):
    monkeypatch.setattr("raydet.ensemble.sample.SEARCHED_BOXES", 700)
    monkeypatch.setattr("raydet.ensemble.sample.SEARCHED_OBJECTS", 5)
    config = EnsembleConfig(method=fusion.recipe.method, calibrator="isotonic")
    sampled = fit_fusion(VAL, FOUND, config)
    monkeypatch.undo()
    assert sampled.selection.blocks.endswith("a sample of 30 of the 60 images")
    assert sampled.model_dump(exclude="selection") == fit_fusion(VAL, FOUND, config).model_dump(
        exclude="selection"
    )


def test_the_sample_keeps_a_rare_class_whatever_the_order(monkeypatch):
    monkeypatch.setattr("raydet.ensemble.sample.SEARCHED_BOXES", 150)
    monkeypatch.setattr("raydet.ensemble.sample.SEARCHED_OBJECTS", 5)
    rare = [replace(one, objects=Detections.of(one.objects.boxes[0], 2)) for one in VAL.samples[:5]]
    samples = (*rare, *VAL.samples[5:])

    def names(step):
        dataset = Dataset(("a", "b", "rare"), samples[::step], True)
        fitter = for_search(Fitter(dataset, {name: boxes[::step] for name, boxes in FOUND.items()}))
        return {one.name for one in fitter.dataset.samples}

    assert {*"01234"} < names(1) == names(-1)
    assert len(names(1)) <= 11


def test_merging_a_few_images_at_a_time_changes_nothing(monkeypatch):
    config = EnsembleConfig(method="learned", calibrator="isotonic")
    whole = fit_fusion(VAL, FOUND, config).apply_all(TEST_FOUND)
    monkeypatch.setattr("raydet.ensemble.fusion.POOLED", 400)
    for one, other in zip(whole, fit_fusion(VAL, FOUND, config).apply_all(TEST_FOUND), strict=True):
        assert one.boxes == pytest.approx(other.boxes)
        assert one.scores == pytest.approx(other.scores)


@pytest.mark.parametrize("names", [RECALLS, ["good"]])
def test_the_fit_hands_on_the_boxes_of_cross_validation(names):
    found = {name: FOUND[name] for name in names}
    fusion, held_out = fit_with_held_out(VAL, found, EnsembleConfig())
    ours, theirs = map(
        Detections.concatenate, (fusion.recalibrate(held_out).split(), cross_validated(VAL, found, fusion))
    )
    assert ours.scores.tolist() == theirs.scores.tolist()

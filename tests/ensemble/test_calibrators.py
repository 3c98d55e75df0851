import numpy as np
import pytest
from scipy.special import expit, logit

from raydet.boxes import Detections
from raydet.ensemble.calibrators import CALIBRATORS, Calibration, Isotonic, Linear, Platt

SCORES = np.linspace(0.01, 0.99, 50)
SCALES = [(1, 0), (100, 0), (20, -10), (5, -20)]
FITTED = ["linear", "platt", "isotonic"]


def boxes(scores, labels=0):
    return Detections.of(np.ones((len(scores), 5)), labels, scores)


@pytest.mark.parametrize(("scale", "shift"), SCALES)
def test_linear_is_least_squares_on_any_scale(scale, shift):
    targets = np.random.default_rng(0).random(50) * SCORES
    expected = np.polyval(np.polyfit(SCORES, targets, 1), SCORES).clip(0, 1)
    scores = SCORES * scale + shift
    assert Linear.fit(scores, targets)(scores) == pytest.approx(expected)


@pytest.mark.parametrize("scores", [SCORES, logit(SCORES)])
def test_platt_recovers_a_sigmoid(scores):
    targets = expit(0.6 * logit(SCORES) - 1)
    assert Platt.fit(scores, targets)(scores) == pytest.approx(targets, abs=2e-3)


def test_isotonic_pools_violators_and_equal_scores():
    fitted = Isotonic.fit(np.array([1.0, 2, 3, 4, 4]), np.array([0, 0.6, 0.2, 1, 0.6]))
    assert (fitted.scores, fitted.targets) == (pytest.approx([1, 2.5, 4]), pytest.approx([0, 0.4, 0.8]))


@pytest.mark.parametrize("kind", FITTED)
@pytest.mark.parametrize(("scale", "shift"), SCALES)
def test_the_ranking_is_kept_beyond_the_fitted_range(kind, scale, shift):
    targets = 0.3 + 0.7 * (np.random.default_rng(1).random(30) < SCORES[10:40])
    calibrated = CALIBRATORS[kind].fit(SCORES[10:40] * scale + shift, targets)(SCORES * scale + shift)
    assert (np.diff(calibrated) > 0).all()
    assert 0 <= calibrated[0] < calibrated[-1] <= 1


@pytest.mark.parametrize("kind", FITTED)
@pytest.mark.parametrize("scores", [SCORES, np.full(50, 0.3)])
def test_scores_that_tell_nothing_keep_their_order(kind, scores):
    calibrated = CALIBRATORS[kind].fit(scores, 0.8 - 0.6 * SCORES)(SCORES)
    assert (np.diff(calibrated) > 0).all()
    assert calibrated == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("count", [0, 3])
def test_too_few_detections_stay_raw(count):
    calibration = Calibration.fit("isotonic", boxes(SCORES[:count]), np.zeros(count))
    assert calibration(boxes(SCORES), ["a"]) == pytest.approx(SCORES)


def test_rare_classes_use_the_shared_calibrator():
    classes = ["sure", "shaky", "rare"]
    found = boxes(np.r_[SCORES, SCORES, 0.5], np.repeat([0, 1, 2], [50, 50, 1]))
    calibration = Calibration.fit("linear", found, np.r_[SCORES, SCORES / 2, np.nan], classes)
    assert calibration(boxes([0.8] * 3, [0, 1, 2]), classes) == pytest.approx([0.8, 0.4, 0.6])


def test_clipping_makes_no_ties_at_the_top():
    calibrated = Linear(slope=3, intercept=0)(SCORES)
    assert calibrated == pytest.approx(np.minimum(3 * SCORES, 1))
    assert (np.diff(calibrated) > 0).all()
    assert calibrated.max() <= 1

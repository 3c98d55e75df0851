import numpy as np
import pytest

from raydet.ensemble.calibrators import Linear, Uncalibrated
from raydet.errors import UserError

SCORES = np.linspace(0.01, 0.99, 50)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (100, 0), (20, -10)])
def test_linear_is_least_squares_on_any_scale(scale, shift):
    targets = np.random.default_rng(0).random(50) * SCORES
    expected = np.polyval(np.polyfit(SCORES, targets, 1), SCORES).clip(0, 1)
    scores = SCORES * scale + shift
    assert Linear.fit(scores, targets, "a")(scores) == pytest.approx(expected)


@pytest.mark.parametrize("scores", [SCORES, np.full(50, 0.3)])
def test_scores_that_tell_nothing_keep_their_order(scores, caplog):
    calibrator = Linear.fit(scores, 0.8 - 0.6 * SCORES, "weak")
    assert (np.diff(calibrator(SCORES)) > 0).all()
    assert calibrator(SCORES) == pytest.approx(0.5, abs=0.01)
    assert "weak: its higher scores are no better" in caplog.text


@pytest.mark.parametrize("count", [0, 3])
def test_too_few_detections_stay_raw(count, caplog):
    assert Linear.fit(SCORES[:count], np.zeros(count), "shy")(SCORES) == pytest.approx(SCORES)
    assert f"shy: {count} detections are too few" in caplog.text


def test_clipping_makes_no_ties_at_the_top():
    calibrated = Linear(slope=3, intercept=0)(SCORES)
    assert calibrated == pytest.approx(np.minimum(3 * SCORES, 1))
    assert (np.diff(calibrated) > 0).all()
    assert calibrated.max() <= 1


def test_percentages_cannot_be_fused_raw():
    with pytest.raises(UserError, match="outside 0 to 1"):
        Uncalibrated.fit(100 * SCORES, SCORES, "a")

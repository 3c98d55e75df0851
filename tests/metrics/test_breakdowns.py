import numpy as np
import pytest

from raydet.boxes import Detections
from raydet.data.dataset import Sample
from raydet.metrics import evaluate, match
from raydet.metrics.blocks import Blocks
from raydet.metrics.bootstrap import gain_interval, resampled_map50
from raydet.metrics.mistakes import confusion
from raydet.metrics.sizes import map50_by_size
from raydet.metrics.thresholds import budget_threshold


def squares(places, side=10, **fields):
    return Detections.of([[x, 0, side, side, 0] for x in places], **fields)


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_scores_as_the_repeated_images_do(seed):
    rng = np.random.default_rng(seed)
    truth = [squares([0, 30], labels=rng.integers(0, 3, 2), difficult=rng.random(2) < 0.2) for _ in range(8)]
    found = [
        squares(rng.choice([0, 1, 30, 60], 9), labels=rng.integers(0, 3, 9), scores=rng.random(9).round(1))
        for _ in truth
    ]
    block_of, draws = np.arange(8) // 2, rng.multinomial(4, [0.25] * 4, 10)
    for draw, map50 in zip(draws, resampled_map50(truth, found, block_of, draws), strict=True):
        taken = np.repeat(np.arange(8), draw[block_of])
        assert map50 == pytest.approx(
            evaluate([truth[i] for i in taken], [found[i] for i in taken], "abc").map50
        )


def test_the_interval_is_paired():
    truth, blocks = [squares([0, 30])] * 20, Blocks.of([Sample(str(i), squares([])) for i in range(20)])
    patchy = [squares([0]), squares([])] * 10
    assert gain_interval(truth, patchy, patchy, blocks) == (0, 0)
    # The gain is 0.5 in half the blocks: a binomial share, whose central 95% is 6 to 14 of 20.
    assert gain_interval(truth, [squares([0])] * 20, patchy, blocks) == pytest.approx((0.15, 0.35), abs=0.026)


def test_sizes_leave_each_other_out():
    truth = [Detections.concatenate([squares([0, 30]), squares([300], 100)])]
    found = [Detections.concatenate([squares([0], scores=0.5), squares([600, 300], 100, scores=[0.9, 0.8])])]
    assert map50_by_size(truth, found) == {"small": 0.5, "medium": None, "large": 0.5}


def test_a_duplicate_of_another_size_finds_nothing():
    truth = [Detections.concatenate([squares([0], 33), squares([300])])]
    found = [Detections.concatenate([squares([0], 33, scores=0.9), squares([0], 31, scores=0.8)])]
    assert map50_by_size(truth, found) == {"small": 0, "medium": 1, "large": None}


def test_confusion_by_hand():
    truth = [squares([0, 30, 60, 90], labels=[0, 0, 1, 1], difficult=[0, 0, 0, 1])]
    kept = [squares([0, 1, 30, 90, 200], labels=[0, 0, 1, 1, 1], scores=[0.9, 0.8, 0.7, 0.6, 0.5])]
    assert confusion(truth, kept, 2).tolist() == [[1, 1, 0], [0, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize(("allowed", "threshold"), [(0, 0.95), (1.5, 0.7), (2, 0.7), (3, 0)])
def test_a_budget_refuses_tied_false_alarms_together(allowed, threshold):
    matches = match([squares([0])], [squares([30, 0, 60, 90], scores=[0.9, 0.8, 0.6, 0.6])])
    assert budget_threshold(matches, allowed) == pytest.approx(threshold)

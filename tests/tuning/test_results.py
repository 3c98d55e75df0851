import optuna
import pytest

from raydet.tuning.results import importances

pytestmark = pytest.mark.filterwarnings("error")


def trials(scores):
    space = {key: optuna.distributions.FloatDistribution(0, 1) for key in ("lr", "flip")}
    return [
        optuna.create_trial(params={"lr": i / len(scores), "flip": i % 2}, distributions=space, value=score)
        for i, score in enumerate(scores)
    ]


@pytest.mark.parametrize("scores", [[0.1], [0.1, 0.2, 0.3], [0] * 6, [0, 0, 0, 0, 0.1]], ids=str)
def test_scores_that_rank_nothing_give_no_importances(scores):
    assert importances(trials(scores)) == {}


@pytest.mark.parametrize("count", [4, 12, 40])
def test_the_key_that_decides_the_score_matters_most(count):
    shares = importances(trials([i / count for i in range(count)]))
    assert shares["lr"] > shares["flip"]

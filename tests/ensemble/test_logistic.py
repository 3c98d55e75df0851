import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from raydet.ensemble.logistic import fit_logistic


@pytest.mark.parametrize("count", [12, 30_000])
@pytest.mark.parametrize("case", ["soft", "separable", "twins", "no hit"])
def test_the_fit_is_scipys_minimum(case, count):
    rng = np.random.default_rng(0)
    features, offset = rng.normal([0, 5, -90], [1, 0.01, 30], (count, 3)), rng.normal(0, 3, count)
    if case == "twins":
        features[:, 1] = features[:, 0]
    soft = expit(features[:, 0] + rng.normal(size=count))
    targets = {"separable": 1.0 * (features[:, 0] > 0), "no hit": 0 * soft}.get(case, soft)
    x = np.column_stack([(features - features.mean(axis=0)) / features.std(axis=0), np.ones(count)])

    def loss(weights):
        z = x @ weights + offset
        value = np.logaddexp(0, z).sum() - targets @ z + 0.01 * weights @ weights / 2
        return value, (expit(z) - targets) @ x + 0.01 * weights

    best = minimize(loss, np.zeros(4), jac=True, options={"gtol": 1e-7}).x
    *weights, intercept = fit_logistic(features, targets, 0.01, offset)
    assert expit(features @ weights + intercept + offset) == pytest.approx(expit(x @ best + offset), abs=1e-3)

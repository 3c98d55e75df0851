"""Logistic regression on soft targets."""

import numpy as np

from raydet.boxes import Floats


def sigmoid(values: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.maximum(values, -700)))


def logit(values: Floats, margin: float) -> Floats:
    """Finite and strictly rising over all of [0, 1]."""
    return np.log((values + margin) / (1 - values + margin))


def fit_logistic(features: Floats, targets: Floats, ridge: float, offset: Floats | float = 0) -> Floats:
    """The weights of (N, K) features, then the intercept, for `sigmoid(offset + ...)`.

    `ridge` pulls the weights of the standardised features to 0, and so the result to the offset.
    """
    from scipy.optimize import minimize  # slow to load, and applying a fusion does not need it

    mean, spread = features.mean(axis=0), features.std(axis=0)
    spread = np.where(spread > 1e-9 * np.abs(mean), spread, np.inf)  # a constant gets no weight
    x = np.column_stack([(features - mean) / spread, np.ones(len(features))])
    penalty = np.append(np.full(len(mean), ridge), 1e-2)  # the intercept stays finite without any hit

    def loss(weights: Floats) -> tuple[float, Floats]:
        z = x @ weights + offset
        soft = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))  # several times quicker than logaddexp
        value = soft.sum() - targets @ z + penalty @ weights**2 / 2
        return value, (np.exp(z - soft) - targets) @ x + penalty * weights

    def curvature(weights: Floats) -> Floats:
        p = sigmoid(x @ weights + offset)
        return (x.T * (p * (1 - p))) @ x + np.diag(penalty)

    options = {"gtol": 1e-3, "initial_trust_radius": 4}
    best = minimize(
        loss, np.zeros(x.shape[1]), jac=True, hess=curvature, method="trust-exact", options=options
    ).x
    weights = best[:-1] / spread
    return np.append(weights, best[-1] - weights @ mean)

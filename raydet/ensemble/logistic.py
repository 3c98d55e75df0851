"""Logistic regression on soft targets."""

import numpy as np

from raydet.boxes import Floats

MANY = 10_000  # rows
MOST_STEPS = 100
CLOSE = 1e-4  # twice the loss that is left to gain, before a last step
DAMPING = 1e-6  # more than single precision's rounding, so that each step leads downhill


def sigmoid(values: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.maximum(values, -700)))


def logit(values: Floats, margin: float) -> Floats:
    """Finite and strictly rising over all of [0, 1]."""
    return np.log((values + margin) / (1 - values + margin))


def fit_logistic(features: Floats, targets: Floats, ridge: float, offset: Floats | float = 0) -> Floats:
    """The weights of (N, K) features, then the intercept, for `sigmoid(offset + ...)`.

    `ridge` pulls the weights of the standardised features to 0, and so the result to the offset.
    """
    mean = features.mean(axis=0)
    x = np.empty((len(mean) + 1, len(features)))
    x[-1] = 1
    centred = np.subtract(features.T, mean[:, None], out=x[:-1])
    spread = np.sqrt(np.einsum("kn,kn->k", centred, centred) / len(features))
    spread = np.where(spread > 1e-9 * np.abs(mean), spread, np.inf)  # a constant gets no weight
    centred /= spread[:, None]
    penalty = np.append(np.full(len(mean), ridge), 1e-2)  # the intercept stays finite without any hit
    best = _newton(x, targets, np.broadcast_to(offset, targets.shape), penalty)
    weights = best[:-1] / spread
    return np.append(weights, best[-1] - weights @ mean)


def _newton(x: Floats, targets: Floats, offset: Floats, penalty: Floats) -> Floats:
    """Newton's method on (K, N) features. SciPy's takes four times as long, and a search fits hundreds."""

    def measure(weights: Floats) -> tuple[float, Floats]:
        """The loss, and each row's prediction."""
        z = weights @ x + offset
        soft = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))  # several times quicker than logaddexp
        return soft.sum() - targets @ z + penalty @ weights**2 / 2, np.exp(z - soft)

    weights: Floats = np.zeros(len(x))
    if len(targets) > MANY:  # a tenth of the rows lead most of the way
        weights = _newton(x[:, ::10].copy(), targets[::10], offset[::10], penalty)
    (loss, p), scaled = measure(weights), np.empty(x.shape, np.float32)  # the curvature only steers
    for _ in range(MOST_STEPS):
        slope = x @ (p - targets) + penalty * weights
        np.multiply(x, np.sqrt(p * (1 - p)), out=scaled)
        curvature = scaled @ scaled.T * (1 + DAMPING * np.eye(len(x))) + np.diag(penalty)
        step = np.linalg.solve(curvature, slope)
        if step @ slope < CLOSE:
            return weights - step
        while (tried := measure(weights - step))[0] > loss:
            step /= 2
        weights, (loss, p) = weights - step, tried
    return weights

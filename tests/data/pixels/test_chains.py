import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from raydet.data.pixels import chains

LEVELS = (0.5, 0.7, 0.9, 0.98)


def by_every_pair(vectors, least):
    groups = connected_components(vectors @ vectors.T > least, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups]


def noise(rng, count, length=1.0):
    return rng.normal(size=(count, 1024)) * np.reshape(length, (-1, 1)) / 32


def pairs(rng):
    """Each is linked, if at all, only by its own product, which is close to one of the levels."""
    ones = noise(rng, 400)
    products = rng.choice(LEVELS, 400) + rng.uniform(-0.01, 0.01, 400)
    return np.concatenate([ones, ones + noise(rng, 400, np.sqrt(1 / products**2 - 1))])


def cameras(rng):
    return noise(rng, 3)[rng.integers(3, size=700)] + noise(rng, 700, rng.uniform(0.1, 1.2, 700))


def drift(rng):
    return noise(rng, 700, rng.uniform(0, 1, 700) ** 8).cumsum(axis=0) + noise(rng, 1)


@pytest.mark.parametrize("many", [chains.MANY, 0])
@pytest.mark.parametrize("make", [pairs, cameras, drift])
def test_the_groups_are_those_of_multiplying_every_pair(make, many, monkeypatch):
    monkeypatch.setattr(chains, "MANY", many)
    rng = np.random.default_rng(0)
    vectors = rng.permutation(make(rng))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    vectors[::50] = 0  # missing images
    groups, counts = np.zeros(len(vectors), dtype=np.int64), []
    for least in LEVELS:
        groups = chains.chained(vectors, least, within=groups)
        assert groups.tolist() == by_every_pair(vectors, least).tolist()
        counts.append(len(set(groups)))
    assert counts[0] < counts[-1] < len(vectors)

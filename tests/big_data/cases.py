"""Simulated rows, and the options under which every source must give the arrays' result."""

from itertools import pairwise

import numpy as np
from numpy.testing import assert_allclose

import mobydic

BOX = [[0, 0, 0], [1, 1, 1]]
SUMMABLE = {
    "given lam": {"lam": 1e-4},
    "gcv": {},
    "order 0": {"order": 0, "lam": 1e-2},
    "reml": {"lam": "reml"},
    "bic": {"lam": "bic"},
    "upre": {"lam": "upre", "noise": 0.05},
    "discrepancy": {"lam": "discrepancy", "noise": 0.08},
    "sum": {"terms": [(0, 1), (2,)]},
    "constraints": {"constraints": [mobydic.Bounds(0.5, 2), mobydic.Monotone(0)], "lam": 1e-5},
    "l1": {"l1_ratio": 1, "lam": 1e-4, "terms": [0, 1, 2]},
}
REREAD = {
    "loo": {"lam": "loo"},
    "kfold": {"lam": "kfold", "folds": 3},
    "huber": {"loss": "huber", "lam": 1e-4},
}


def simulate(rows, seed=0, noise=0.05):
    """Return X, two outputs, and weights of which a run and a scattering are zero."""
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 3))
    Y = np.column_stack([np.sin(3 * X).sum(axis=1), X[:, 0] * X[:, 1]])
    weights = rng.uniform(0.5, 2, rows) * (rng.random(rows) > 0.1)
    weights[: rows // 4] = 0
    return X, Y + noise * rng.normal(size=Y.shape), weights


def cut(arrays, size):
    """Return the arrays in blocks of this many rows."""
    edges = [*range(0, len(arrays[0]), size), len(arrays[0])]
    return [tuple(array[a:b] for array in arrays) for a, b in pairwise(edges)]


def assert_same_fit(found, expected, tolerance=1e-10):
    assert found.function.weights.shape == expected.function.weights.shape
    assert_allclose(found.function.weights, expected.function.weights, rtol=0, atol=tolerance)
    assert_allclose(found.rmse, expected.rmse, rtol=tolerance)
    assert found.rows == expected.rows

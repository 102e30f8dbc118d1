"""The posterior variance of a process at any point, in a form that holds none of the rows.

The kernel is factored through inducing points Z, which are drawn at random: with L L' = k(Z, Z),
the features are g(x) = L^-1 k(Z, x), and k(x, x') is about g(x)'g(x'). A constant feature with a
flat prior carries the level. Given the rows' features G and noise variances N, the variance is

    (1 - g'g) + g' (G' N^-1 G + I)^-1 g

in units of the variance of f. The first part is what the features miss. This is the deterministic
training conditional of sparse Gaussian processes.
"""

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from mobydic.arguments import FloatArray
from mobydic.process.kernel import Posterior

CANDIDATES_PER_ROW, FEWEST_CANDIDATES, MOST_CANDIDATES = 3, 600, 2400
"""For inducing points. They must outnumber the rows, or the features would miss too much."""
MISSED_SHARE = 1e-2
"""Of the level's own variance. Candidates are dropped once the others predict them this well."""
LEAST_PIVOT = 1e-13
"""A smaller variance is rounding."""
POINTS_AT_ONCE = 4096
"""It bounds the memory of the features."""


class PosteriorVariance:
    """Call it on points (p, d) for the variance of c + f there, (p,), in the units of y squared."""

    def __init__(self, posterior: Posterior) -> None:
        """Pick the inducing points by a pivoted Cholesky factorisation, and sum over the rows."""
        self._kernel, self._scale = posterior.kernel, posterior.variance
        candidates = _candidates(posterior.rows.X)
        least = max(MISSED_SHARE / np.sum(1 / posterior.row_noise), LEAST_PIVOT)
        covariance = self._kernel.between(candidates, candidates)
        factor, pivots, rank, _ = lapack.dpstrf(covariance, tol=least, lower=True)
        self._inducing, self._factor = candidates[pivots[:rank] - 1], np.tril(factor[:rank, :rank])
        features = self._features(posterior.rows.X)
        precision = features / (posterior.row_noise + _missed(features)) @ features.T
        precision[np.diag_indices(rank)] += 1
        self._precision_factor = linalg.cholesky(precision, lower=True)

    def __call__(self, points: FloatArray) -> FloatArray:
        """Return the variance at each point."""
        variance = np.empty(len(points))
        for start in range(0, len(points), POINTS_AT_ONCE):
            some = slice(start, start + POINTS_AT_ONCE)
            features = self._features(points[some])
            whitened = linalg.solve_triangular(self._precision_factor, features, lower=True)
            variance[some] = _missed(features) + np.sum(whitened**2, axis=0)
        return self._scale * variance

    def _features(self, points: FloatArray) -> FloatArray:
        """Return g with a last row of ones, as (inducing points + 1, p)."""
        covariance = self._kernel.between(points, self._inducing).T
        features = linalg.solve_triangular(self._factor, covariance, lower=True)
        return np.vstack([features, np.ones(len(points))])


def _missed(features: FloatArray) -> FloatArray:
    return np.asarray(np.maximum(1 - np.sum(features[:-1] ** 2, axis=0), 0))


def _candidates(X: FloatArray) -> FloatArray:
    """Draw half the points in the rows' box, and half from a normal law with their covariance."""
    random = np.random.default_rng(0)
    count = np.clip(CANDIDATES_PER_ROW * len(X), FEWEST_CANDIDATES, MOST_CANDIDATES) // 2
    low, high, mean = X.min(axis=0), X.max(axis=0), X.mean(axis=0)
    normal = mean + random.normal(size=(count, len(X))) @ (X - mean) / np.sqrt(len(X))
    return np.vstack([low + (high - low) * random.random(normal.shape), normal.clip(low, high)])

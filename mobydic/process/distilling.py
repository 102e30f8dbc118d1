"""Bring tables nearer to a function where the rows are, by least squares on points among them.

The expansion averages over each input alone. Where inputs are correlated, or many of them interact,
the effects that got no table are not orthogonal to the others among the rows. The tables that there
are can then make up for much of what was dropped.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import lsqr

from mobydic.arguments import FloatArray
from mobydic.simplicial import Basis

POINTS_PER_WEIGHT, MOST_POINTS = 4, 16000
"""Or for each row, if those are more. With fewer, the tables would stray between the points."""
CHECKS = 1000
"""More points, which are held out to measure what is still lost."""
NEIGHBOURS = 20
"""A point lies in the box between a row and one of its nearest so many."""
OVERSHOOT = 0.25
"""Of their distance. That box reaches so far past both rows, since new rows fall there too."""
ROWS_PER_VALUE, SNAP = 2, 0.3
"""An input with so many rows for each value has levels, which new rows repeat. This share of the
points then takes each row's own value. With other inputs that would only repeat the same few
points, and the tables would stray between them unchecked."""
LEAST_SUPPORT = 3.0
"""Added to each vertex's sum of squares, so that one with few points moves little."""
STEPS = 120
"""Of LSQR. To stop early keeps the change small at vertices with few points, as a ridge would."""


def distilled(
    basis: Basis, weights: FloatArray, teacher: Callable[[FloatArray], FloatArray], X: FloatArray
) -> tuple[FloatArray, float]:
    """Return better weights (n,) near the rows X (m, d), and the mean square that they lose."""
    count = min(POINTS_PER_WEIGHT * max(basis.size, len(X)), MOST_POINTS)
    points = points_among(X, CHECKS + count)
    matrix = basis.matrix(points)
    missed = teacher(points) - matrix @ weights
    scale = np.abs(missed).max() or 1.0
    fitted = matrix[CHECKS:]
    units = 1 / np.sqrt(fitted.power(2).sum(axis=0) + LEAST_SUPPORT)  # Jacobi's preconditioner
    fitted.data *= units[fitted.indices]
    change = scale * units * lsqr(fitted, missed[CHECKS:] / scale, iter_lim=STEPS)[0]
    return weights + change, float(np.mean((missed[:CHECKS] - matrix[:CHECKS] @ change) ** 2))


def points_among(X: FloatArray, count: int) -> FloatArray:
    """Return points (count, d) where new rows are likely, given the rows X (m, d)."""
    from scipy.spatial import KDTree  # loaded on use

    random, spread = np.random.default_rng(0), X.std(axis=0)
    # Rounded, so that a change of units cannot flip a tie between two neighbours.
    scaled = ((X - X.mean(axis=0)) / np.where(spread > 0, spread, 1.0)).round(5)
    nearest = KDTree(scaled).query(scaled, min(NEIGHBOURS + 1, len(X)))[1]
    first = np.arange(count) % len(X)
    second = nearest[first, random.integers(1, nearest.shape[1], count)]
    draws = random.random((count, X.shape[1]))
    has_levels = [ROWS_PER_VALUE * len(np.unique(values)) <= len(X) for values in X.T]
    places = np.where(
        has_levels,
        np.interp(draws, [SNAP, 1 - SNAP], [0, 1]),
        np.interp(draws, [0, 1], [-OVERSHOOT, 1 + OVERSHOOT]),
    )
    points = X[first] + places * (X[second] - X[first])
    return np.asarray(points.clip(X.min(axis=0), X.max(axis=0)))

"""A tall, dense and well-conditioned problem at given lams, in a tenth of the time of an SVD."""

import numpy as np
from scipy.linalg import lapack

from mobydic.arguments import FloatArray
from mobydic.regularisation.inverse.system import System

WORST_CONDITION = 1e8  # one refinement then wins back the digits that forming M'M loses
MOST_LAMS = 8  # each needs a factorisation, where one SVD serves them all


@np.errstate(all="ignore")  # squares that overflow fail the check of the condition
def by_normal_equations(system: System, lams: FloatArray) -> FloatArray | None:
    """Return d, or None where an SVD would be quicker or more accurate."""
    matrix, L = system.matrix, system.roughness.matrix
    if matrix.shape[0] < matrix.shape[1] or len(np.unique(lams)) > MOST_LAMS:
        return None
    gram, steps = matrix.T @ matrix, np.zeros((matrix.shape[1], len(lams)))
    for lam in np.unique(lams):
        if (root := _root(gram + lam * system.roughness.square)) is None:
            return None
        own = lams == lam
        for _ in range(2):
            misfit = system.targets[:, own] - matrix @ steps[:, own]
            pull = matrix.T @ misfit - lam * (L.T @ (L @ steps[:, own]))
            steps[:, own] += lapack.dpotrs(root, pull, lower=True)[0]
    return steps if np.isfinite(steps).all() else None


def _root(square: FloatArray) -> FloatArray | None:
    """Return the Cholesky factor, if the matrix is well conditioned once its diagonal is 1."""
    scales = np.sqrt(square.diagonal())
    scaled = square / np.outer(scales, scales)
    if not (np.isfinite(scaled).all() and scales.min() > 1e-140):
        return None
    root, failed = lapack.dpotrf(scaled, lower=True)
    if (
        failed
        or lapack.dpocon(root, np.abs(scaled).sum(axis=0).max(), "L")[0] < 1 / WORST_CONDITION
    ):
        return None
    return np.asarray(root * scales[:, None])

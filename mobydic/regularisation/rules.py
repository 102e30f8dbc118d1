"""The criteria that choose lam. Each scores a trial for every output, and the lowest wins."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.paths import Trial

Rule: TypeAlias = Callable[[Trial], FloatArray]

RESOLUTION = 1e-13  # of an RSS that is computed from the sums, against their energy


def gcv(equations: NormalEquations) -> Rule:
    """Generalised cross-validation: m RSS / (m - dof)^2, over the total weight."""
    rows = equations.rows

    def score(trial: Trial) -> FloatArray:
        spare = 1 - trial.dof / rows
        if spare < 1e-5:  # 0 / 0 in rounding noise; the score has long since reached its limit
            return np.full_like(equations.energy, np.inf)
        return _mean_square(equations, trial.weights) / spare**2

    return score


def test_error(test: NormalEquations) -> Rule:
    """The mean squared error on held-out rows."""
    return lambda trial: _mean_square(test, trial.weights)


def _mean_square(equations: NormalEquations, weights: FloatArray) -> FloatArray:
    rss = np.maximum(equations.rss(weights), RESOLUTION * equations.energy)
    return np.asarray(rss / equations.total_weight)

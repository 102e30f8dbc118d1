"""The criteria that choose lam. Each scores a trial for every output, and the lowest wins."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.paths import Trial

RESOLUTION = 1e-13  # of an RSS that is computed from the sums, against their energy


class Rule(NamedTuple):
    """A score, and a lower bound on the scores of all larger lams than the trial's."""

    score: Callable[[Trial], FloatArray]
    bound_above: Callable[[Trial], FloatArray | float] = lambda trial: -np.inf


def gcv(equations: NormalEquations) -> Rule:
    """Generalised cross-validation: m RSS / (m - dof)^2, over the total weight."""
    rows = equations.rows

    def score(trial: Trial) -> FloatArray:
        spare = 1 - trial.dof / rows
        if spare < 1e-5:  # 0 / 0 in rounding noise; the score has long since reached its limit
            return np.full_like(equations.energy, np.inf)
        return _mean_square(equations, trial.weights) / spare**2

    return Rule(score, bound_above=lambda trial: _mean_square(equations, trial.weights))


def test_error(test: NormalEquations) -> Rule:
    """The mean squared error on held-out rows."""
    return Rule(lambda trial: _mean_square(test, trial.weights))


def _mean_square(equations: NormalEquations, weights: FloatArray) -> FloatArray:
    rss = np.maximum(equations.rss(weights), RESOLUTION * equations.energy)
    return np.asarray(rss / equations.total_weight)

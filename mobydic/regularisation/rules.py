"""The criteria that choose lam. Each scores a trial for every output, and the lowest wins.

Scores are positive, since the search judges them by their ratios. All but the L-curve's are on
the scale of a mean squared error.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.paths import Trial
from mobydic.regularisation.problem import Problem

RESOLUTION = 1e-13  # of an RSS that is computed from the sums, against their energy
LEAST_SPARE = 1e-7  # of a row: any less, and leaving it out is 0 / 0 in rounding noise

RowBlock = tuple[Any, FloatArray, FloatArray | None]
"""Rows of the matrix, their targets and their weights."""


class Rule(NamedTuple):
    """A score, and a lower bound on the scores of all larger lams than the trial's."""

    score: Callable[[Trial], FloatArray]
    bound_above: Callable[[Trial], FloatArray | float] = lambda trial: -np.inf
    spiky: bool = False
    """Whether a minimum can hide between decades, or beyond a long rise."""


class Fold(NamedTuple):
    """Held-out rows: their total weight, and their RSS under the other rows' fit at a lam."""

    weight: float
    rss: Callable[[float], FloatArray]


def gcv(equations: NormalEquations, most_share: float = 1.0) -> Rule:
    """Generalised cross-validation: m RSS / (m - dof)^2, over the total weight.

    Only fits with dof <= `most_share` m compete.
    """
    rows = equations.independent

    def score(trial: Trial) -> FloatArray:
        spare = 1 - trial.dof / rows
        # Below this it is 0 / 0 in rounding noise; the score has long since reached its limit.
        is_resolved = spare >= max(1e-5, 1 - most_share)
        squares = _mean_square(equations, trial.weights)
        return np.where(is_resolved, squares / np.maximum(spare, 1e-5) ** 2, np.inf)

    return _above_training_error(score, equations)


def leave_one_out(equations: NormalEquations, blocks: Callable[[], Iterable[RowBlock]]) -> Rule:
    """The weighted mean of (r / (1 - S_kk))^2."""

    def score(trial: Trial) -> FloatArray:
        total = np.zeros_like(equations.energy)
        for rows, targets, given in blocks():
            weights = 1.0 if given is None else given
            spare = 1 - weights * trial.hat.forms(rows)
            if (spare < LEAST_SPARE).any():
                return total + np.inf
            total += (weights / spare**2) @ (targets - rows @ trial.weights) ** 2
        return total / equations.total_weight

    return _above_training_error(score, equations)


def test_error(test: NormalEquations) -> Rule:
    """The mean squared error on held-out rows."""
    return Rule(lambda trial: _mean_square(test, trial.weights))


def k_fold(folds: Sequence[Fold]) -> Rule:
    """The mean squared error over all the folds' held-out rows."""
    weight = sum(fold.weight for fold in folds)
    return Rule(lambda trial: np.sum([fold.rss(trial.lam) for fold in folds], axis=0) / weight)


def information(equations: NormalEquations, price: FloatArray | float) -> Rule:
    """m log(RSS / m) + price dof, over m and exponentiated. It needs dof <= m / 2."""

    def score(trial: Trial) -> FloatArray:
        share = trial.dof / equations.independent
        scores = _mean_square(equations, trial.weights) * np.exp(price * np.minimum(share, 0.5))
        return np.where(share > 0.5, np.inf, scores)

    return _above_training_error(score, equations)


def reml(problem: Problem) -> Rule:
    """The restricted likelihood, at the noise level that suits each lam best."""
    equations = problem.equations
    spare = np.maximum(equations.independent - problem.pencil.free.shape[1], 1)
    offset: list[float] = []  # the complexity has an arbitrary constant, which could overflow

    def score(trial: Trial) -> FloatArray:
        complexity = trial.hat.complexity()
        offset[:] = offset or [complexity]
        penalty = trial.lam * problem.roughness(trial.weights) / equations.total_weight
        objective = _mean_square(equations, trial.weights) + penalty
        return np.asarray(objective * np.exp((complexity - offset[0]) / spare))

    return Rule(score)


def upre(equations: NormalEquations, variance: FloatArray) -> Rule:
    """The unbiased predictive risk plus the noise: RSS + 2 s^2 dof, over the total weight."""

    def score(trial: Trial) -> FloatArray:
        optimism = 2 * variance * trial.dof / equations.total_weight
        return _mean_square(equations, trial.weights) + optimism

    return _above_training_error(score, equations)


def stable(problem: Problem, most_dof: float | None = None) -> Rule:
    """GCV, which judges only A x, times a price on the noise that reaches x.

    The score is m RSS / spare^2 * gain^(4 / m). If the fit keeps d dof of r penalised modes,
    gain = (r - d) / (lam d) is 1 / sigma^2 for the one singular value that would do the same. It
    is constant on a well-conditioned problem, and grows as an ill-posed one admits weak modes, so
    those must be significant. The spare dof, m - dof, are counted two short, down to a quarter of
    them: very few cannot show the noise level, and give GCV a false minimum.

    `most_dof` is the limit of the trials' dof as lam falls, if the problem does not show it.
    """
    equations, balance, rows = problem.equations, problem.pencil.balance, problem.equations.rows
    # An estimated dof can pass the number of unknowns.
    most = most_dof or (min(rows, problem.pencil.support) if problem.probes is None else rows)
    free, power = problem.least_dof, 4 / rows

    def price(dof: float, lam: float) -> float:
        kept, lost = max(dof - free, 1e-9), max(most - dof, 1e-9)
        return float((lost / kept * balance / lam) ** power)

    def score(trial: Trial) -> FloatArray:
        spare = max(rows - trial.dof - 2, (rows - trial.dof) / 4) / rows
        if spare < 1e-5:  # 0 / 0 in rounding noise
            return np.full_like(equations.energy, np.inf)
        return _mean_square(equations, trial.weights) / spare**2 * price(trial.dof, trial.lam)

    def bound_above(trial: Trial) -> FloatArray:
        """The dof only falls as lam grows, and no search goes 30 decades past the balance."""
        return _mean_square(equations, trial.weights) * price(trial.dof, 1e30 * balance)

    return Rule(score, bound_above)


def l_curve(problem: Problem) -> Rule:
    """exp(-asinh(k)), for the curvature k of log |residual| against log |L x|. Corners are < 1."""

    def score(trial: Trial) -> FloatArray:
        rss = _mean_square(problem.equations, trial.weights) * problem.equations.total_weight
        penalty = trial.lam * problem.roughness(trial.weights)
        with np.errstate(all="ignore"):  # an output that the free part explains has no curve
            tilt, fall = penalty / rss, trial.hat.rss_slope() / penalty
            curvature = 2 * tilt * (1 / fall - 1 - tilt) / (1 + tilt**2) ** 1.5
        return np.exp(-np.arcsinh(np.where(np.isfinite(curvature) & (fall > 0), curvature, 0.0)))

    return Rule(score, spiky=True)


def _above_training_error(score: Callable[[Trial], FloatArray], equations: NormalEquations) -> Rule:
    return Rule(score, bound_above=lambda trial: _mean_square(equations, trial.weights))


def _mean_square(equations: NormalEquations, weights: FloatArray) -> FloatArray:
    rss = np.maximum(equations.rss(weights), RESOLUTION * equations.energy)
    return np.asarray(rss / equations.total_weight)

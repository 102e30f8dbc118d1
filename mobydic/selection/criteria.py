"""The scores whose minimum selects lam. Each gives a trial one number for every output.

m counts the rows, RSS is the weighted sum of squared residuals, S is the hat matrix and dof is its
trace. Where rows share their errors, GCV, AIC, BIC and REML take for m the number of independent
rows that they are worth.

Scores are positive, since the search compares them by their ratios. All but the L-curve's are on
the scale of a mean squared error.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.selection.paths import LambdaTrial
from mobydic.solvers import NormalEquations, Problem
from mobydic.solvers.pencil import INFINITE_LAM
from mobydic.solvers.traces import least_dof

RESOLUTION = 1e-13  # of an RSS that is computed from the sums, against their energy
# With less than these, a score is 0 / 0 in rounding noise. It has long since reached its limit.
LEAST_SPARE_SHARE = 1e-5  # 1 - dof / m
LEAST_SPARE_LEVERAGE = 1e-7  # 1 - S_kk

RowBlock = tuple[Any, FloatArray, FloatArray | None]
"""Some rows of G, their targets with a column an output, and their weights if they have any."""


class Criterion(NamedTuple):
    """A score to minimise, and what helps the search for its minimum."""

    score: Callable[[LambdaTrial], FloatArray]
    bound_above: Callable[[LambdaTrial], FloatArray | float] = lambda trial: -np.inf
    """A lower bound on the scores at all lams above the trial's."""
    has_narrow_minima: bool = False
    """Whether a minimum can hide between decades of lam, or beyond a long rise."""


class HeldOut(Protocol):
    """Rows that a fit has not seen. Their `NormalEquations` will do."""

    @property
    def total_weight(self) -> float:
        """The sum of the rows' weights."""

    @property
    def energy(self) -> FloatArray:
        """For each output, the sum of squares that `rss` subtracts from, and so rounds against."""

    def rss(self, weights: FloatArray) -> FloatArray:
        """Return each output's RSS under a fit."""


class Fold(NamedTuple):
    """One fold of a cross-validation."""

    fit: Callable[[float], FloatArray | None]
    """Fits the other rows at a lam. It returns the weights, or None if it finds none."""
    held_out: HeldOut


def gcv(equations: NormalEquations, most_share: float = 1.0) -> Criterion:
    """Generalised cross-validation: m^2 RSS / (m - dof)^2, over the total weight.

    Only fits with dof <= `most_share` m compete.
    """
    rows = equations.independent

    def score(trial: LambdaTrial) -> FloatArray:
        spare = 1 - trial.dof / rows
        competes = spare >= max(LEAST_SPARE_SHARE, 1 - most_share)
        squares = _mean_square(equations, trial.weights)
        return np.where(competes, squares / np.maximum(spare, LEAST_SPARE_SHARE) ** 2, np.inf)

    return _above_training_error(score, equations)


def leave_one_out(
    equations: NormalEquations, row_blocks: Callable[[], Iterable[RowBlock]]
) -> Criterion:
    """Leave-one-out cross-validation: the weighted mean of (residual_k / (1 - S_kk))^2."""

    def score(trial: LambdaTrial) -> FloatArray:
        total = np.zeros_like(equations.energy)
        for rows, targets, given in row_blocks():
            weights = 1.0 if given is None else given
            spare = 1 - weights * trial.hat.quadratic_forms(rows)
            if (spare < LEAST_SPARE_LEVERAGE).any():
                return total + np.inf
            total += (weights / spare**2) @ (targets - rows @ trial.weights) ** 2
        return total / equations.total_weight

    return _above_training_error(score, equations)


def test_error(test: HeldOut) -> Criterion:
    """The mean squared error on test rows."""
    return Criterion(lambda trial: _mean_square(test, trial.weights))


def k_fold(folds: Sequence[Fold]) -> Criterion:
    """K-fold cross-validation: the mean squared error over all the folds' held-out rows."""
    total_weight = sum(fold.held_out.total_weight for fold in folds)

    def rss(fold: Fold, lam: float) -> FloatArray:
        weights = fold.fit(lam)
        if weights is None:
            return np.full_like(fold.held_out.energy, np.inf)
        return fold.held_out.rss(weights)

    def score(trial: LambdaTrial) -> FloatArray:
        return np.asarray(np.sum([rss(fold, trial.lam) for fold in folds], axis=0) / total_weight)

    return Criterion(score)


def information(equations: NormalEquations, price: FloatArray | float) -> Criterion:
    """AIC for a price of 2, or BIC for log m: m log(RSS / m) + price dof, among dof <= m / 2.

    The score is the exponential of that over m. Without the cap, interpolation would always win.
    """

    def score(trial: LambdaTrial) -> FloatArray:
        share = trial.dof / equations.independent
        scores = _mean_square(equations, trial.weights) * np.exp(price * np.minimum(share, 0.5))
        return np.where(share > 0.5, np.inf, scores)

    return _above_training_error(score, equations)


def reml(problem: Problem) -> Criterion:
    """Restricted maximum likelihood, with the noise variance profiled out.

    The penalty is read as a Gaussian prior. With J = RSS + lam w'Qw, and k identified directions
    in the null space, the score is J (det(H + lam Q) / lam^rank(Q))^(1 / (m - k)).
    """
    equations = problem.equations
    spare = np.maximum(equations.independent - problem.pencil.identified.shape[1], 1)
    offset: float | None = None  # the determinant has an arbitrary factor, which could overflow

    def score(trial: LambdaTrial) -> FloatArray:
        nonlocal offset
        log_determinant = trial.hat.log_determinant()
        if offset is None:
            offset = log_determinant
        penalty = trial.lam * problem.roughness(trial.weights) / equations.total_weight
        objective = _mean_square(equations, trial.weights) + penalty
        return np.asarray(objective * np.exp((log_determinant - offset) / spare))

    return Criterion(score)


def upre(equations: NormalEquations, variance: FloatArray) -> Criterion:
    """The unbiased predictive risk estimator (Mallows's Cp): RSS + 2 variance dof."""

    def score(trial: LambdaTrial) -> FloatArray:
        optimism = 2 * variance * trial.dof / equations.total_weight
        return _mean_square(equations, trial.weights) + optimism

    return _above_training_error(score, equations)


def stable(problem: Problem, most_dof: float | None = None) -> Criterion:
    """GCV, which judges only the fitted values, times a price on the noise that reaches w.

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
    least, power = least_dof(problem), 4 / rows

    def price(dof: float, lam: float) -> float:
        kept, lost = max(dof - least, 1e-9), max(most - dof, 1e-9)
        return float((lost / kept * balance / lam) ** power)

    def score(trial: LambdaTrial) -> FloatArray:
        spare = max(rows - trial.dof - 2, (rows - trial.dof) / 4) / rows
        if spare < LEAST_SPARE_SHARE:
            return np.full_like(equations.energy, np.inf)
        return _mean_square(equations, trial.weights) / spare**2 * price(trial.dof, trial.lam)

    def bound_above(trial: LambdaTrial) -> FloatArray:
        """The dof only falls as lam grows, and no search goes as far as an infinite lam."""
        return _mean_square(equations, trial.weights) * price(trial.dof, INFINITE_LAM * balance)

    return Criterion(score, bound_above)


def l_curve(problem: Problem) -> Criterion:
    """Hansen's L-curve: the greatest curvature k of log |residual| against log sqrt(w'Qw).

    With t = lam w'Qw / RSS and f = (d RSS / d log lam) / (lam w'Qw), the curvature is
    k = 2 t (1 / f - 1 - t) / (1 + t^2)^1.5. The score is exp(-asinh(k)), so a corner is below 1.
    """

    def score(trial: LambdaTrial) -> FloatArray:
        rss = _mean_square(problem.equations, trial.weights) * problem.equations.total_weight
        penalty = trial.lam * problem.roughness(trial.weights)
        with np.errstate(all="ignore"):  # an output that the null space fits exactly has no curve
            t, f = penalty / rss, trial.hat.rss_slope() / penalty
            curvature = 2 * t * (1 / f - 1 - t) / (1 + t**2) ** 1.5
        return np.exp(-np.arcsinh(np.where(np.isfinite(curvature) & (f > 0), curvature, 0.0)))

    return Criterion(score, has_narrow_minima=True)


def _above_training_error(
    score: Callable[[LambdaTrial], FloatArray], equations: NormalEquations
) -> Criterion:
    """Complete a score that is never below the training error, which only grows with lam."""
    return Criterion(score, bound_above=lambda trial: _mean_square(equations, trial.weights))


def _mean_square(rows: HeldOut, weights: FloatArray) -> FloatArray:
    rss = np.maximum(rows.rss(weights), RESOLUTION * rows.energy)
    return np.asarray(rss / rows.total_weight)

"""Select each output's lam by a criterion that is given by its name.

Most criteria are a score (`criteria`) whose minimum is searched for (`search`). Two solve an
equation (`roots`), and two take GCV's minimum after checking it. All follow one of the `paths`.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.errors import NoRootError, NoRootWarning, TooLargeError
from mobydic.selection import criteria
from mobydic.selection.criteria import Criterion, Fold, HeldOut, RowBlock
from mobydic.selection.paths import LambdaPath
from mobydic.selection.roots import Principle
from mobydic.selection.search import Curve, search
from mobydic.solvers import Problem, cost
from mobydic.solvers.traces import least_dof

BY_GCV = ("auto", "gcv", "local")
BY_ROOT = ("discrepancy", "chi2")
NEED_NOISE = ("upre", *BY_ROOT)
CRITERIA = (*BY_GCV, "loo", "test", "kfold", "aic", "bic", "reml", "stable", "lcurve", *NEED_NOISE)

# "auto" doubts GCV's minimum if it leaves few spare rows and its dof are a large share of the rows.
FEW_SPARE_ROWS, LARGE_DOF_SHARE = 200, 1 / 8
FALSE_MINIMUM = 1.3  # times the dof that REML selects: a doubted minimum with more is rejected
# "local" doubts GCV's minimum if its dof are this share of the rows.
INTERPOLATING_SHARE = 0.75
INSIDE_CAP_SHARE = 0.45  # a minimum among dof <= m / 2 is a true dip below this, not the cap itself


class Observations(Protocol):
    """What criteria need of the data besides the path. Each is asked for only where it is used.

    The rows of a fit and the matrix of `tikhonov` both supply it.
    """

    @property
    def variance(self) -> FloatArray | None:
        """Each output's noise variance in a row of weight 1, if it is known."""

    @property
    def most_dof(self) -> float | None:
        """The dof at lam = 0, if the path holds only a part of the problem."""

    @property
    def test_set(self) -> HeldOut:
        """The test rows."""

    @property
    def folds(self) -> Sequence[Fold]:
        """The folds of a cross-validation."""

    @property
    def mean_path(self) -> LambdaPath | None:
        """The path for the mean of repeated measurements, if there are any."""

    def row_blocks(self) -> Iterable[RowBlock]:
        """Read the training rows, a block at a time."""


class Selection(NamedTuple):
    """Each output's lam, and how it was found."""

    lam: FloatArray
    curve: Curve | None = None
    """The trials, if a score was minimised."""
    evaluations: int = 0
    """How many values of lam were tried."""
    caveats: tuple[str, ...] = ()
    """A message for each lam that only stands in for a root."""

    def warn(self) -> None:
        """Issue the caveats as warnings."""
        for caveat in self.caveats:
            warnings.warn(caveat, NoRootWarning, stacklevel=4)


def apply_criterion(
    name: str,
    path: LambdaPath,
    observations: Observations,
    exact: BoolArray,
    *,
    fine: bool,
    complete: bool = True,
) -> Selection:
    """Select lam for each output.

    Args:
        name: One of `CRITERIA`.
        path: The problem, prepared for many trials.
        observations: What the criterion needs besides.
        exact: The outputs that the null space alone fits exactly. They get an infinite lam.
        fine: Whether to locate a minimum precisely, even where the score is flat around it.
        complete: False if the path is a projection that may still grow, so that its smallest lams
            say nothing of the noise.
    """
    problem = path.problem
    rows = problem.equations.independent.max()
    most_dof = min(rows / 2 if name in ("aic", "bic") else rows, problem.pencil.size)
    if exact.all() or most_dof <= problem.pencil.identified.shape[1]:
        return Selection(problem.infinite_lam)
    if name == "auto":
        return _gcv_checked_by_reml(path, observations, exact, fine)
    if name == "local":
        return _gcv_short_of_interpolation(path, observations, exact, fine)
    if name in BY_ROOT:
        return _root(name, path, observations, exact, complete)
    if name in ("loo", "reml") and problem.probes is not None:
        _require_factorable(name, problem)
    curve = search(path, _criterion(name, problem, observations), fine=fine, outputs=~exact)
    if name == "lcurve" and (curve.score.min(axis=0) >= 1)[~exact].any():
        raise NoRootError('The L-curve has no corner. Use another rule, such as "gcv"', "small")
    lam = np.where(exact, problem.infinite_lam, curve.lam[curve.best])
    return Selection(lam, replace(curve, rule=name), len(curve.lam))


def _criterion(name: str, problem: Problem, observations: Observations) -> Criterion:
    equations = problem.equations
    makers: dict[str, Callable[[], Criterion]] = {
        "gcv": lambda: criteria.gcv(equations),
        "loo": lambda: criteria.leave_one_out(equations, observations.row_blocks),
        "test": lambda: criteria.test_error(observations.test_set),
        "kfold": lambda: criteria.k_fold(observations.folds),
        "aic": lambda: criteria.information(equations, 2.0),
        "bic": lambda: criteria.information(equations, np.log(equations.independent)),
        "reml": lambda: criteria.reml(problem),
        "stable": lambda: criteria.stable(problem, observations.most_dof),
        "upre": lambda: criteria.upre(equations, _variance(observations)),
        "lcurve": lambda: criteria.l_curve(problem),
    }
    return makers[name]()


def _variance(observations: Observations) -> FloatArray:
    assert observations.variance is not None  # `require_needs` has seen to that
    return observations.variance


def _root(
    name: str, path: LambdaPath, observations: Observations, exact: BoolArray, complete: bool
) -> Selection:
    """Solve the principle's equation for one output at a time."""
    lams, evaluations, caveats = path.problem.infinite_lam, 0, []
    mean = observations.mean_path if name == "chi2" else None
    for k in np.flatnonzero(~exact):
        principle = Principle(name, path, int(k), _variance(observations)[k], mean)
        root = principle.solve(complete=complete)
        lams[k], evaluations = root.lam, evaluations + len(root.evaluations)
        if root.caveat:
            caveats.append(f"Output {k}: {root.caveat}" if len(lams) > 1 else root.caveat)
    return Selection(lams, None, evaluations, tuple(caveats))


def _gcv_checked_by_reml(
    path: LambdaPath, observations: Observations, exact: BoolArray, fine: bool
) -> Selection:
    """Take GCV's minimum, unless it rests on few spare rows and REML wants far fewer dof.

    GCV judges a fit by its m - dof spare rows. Where those are few, chance can dig a false minimum
    that interpolates the noise. REML judges by all the rows, and has no such minimum.
    """
    first = apply_criterion("gcv", path, observations, exact, fine=fine)
    if first.curve is None:
        return first
    rows, dof = path.problem.equations.independent, first.curve.dof[first.curve.best]
    is_doubtful = ~exact & (rows - dof < FEW_SPARE_ROWS) & (dof > LARGE_DOF_SHARE * rows)
    if not is_doubtful.any():
        return first
    # REML needs a factorisation. On a grid too large for one, AIC keeps half the rows spare.
    arbiter = "reml" if path.problem.probes is None else "aic"
    second = apply_criterion(arbiter, path, observations, ~is_doubtful, fine=False)
    curve = second.curve
    second_dof = least_dof(path.problem) if curve is None else curve.dof[curve.best]
    return _overruled(first, second, is_doubtful & (dof > FALSE_MINIMUM * second_dof), exact)


def _gcv_short_of_interpolation(
    path: LambdaPath, observations: Observations, exact: BoolArray, fine: bool
) -> Selection:
    """Take GCV's minimum, unless it nearly interpolates and GCV has another among dof <= m / 2.

    Unlike REML, this does not trust the penalty as a prior, so it suits one that ignores the
    inputs' units or pulls towards zero.
    """
    first = apply_criterion("gcv", path, observations, exact, fine=fine)
    if first.curve is None:
        return first
    equations = path.problem.equations
    rows = equations.independent
    is_doubtful = ~exact & (first.curve.dof[first.curve.best] > INTERPOLATING_SHARE * rows)
    is_doubtful &= rows / 2 > least_dof(path.problem) + 1
    if not is_doubtful.any():
        return first
    curve = search(path, criteria.gcv(equations, most_share=0.5), fine=fine, outputs=is_doubtful)
    is_false = is_doubtful & (curve.dof[curve.best] < INSIDE_CAP_SHARE * rows)
    second = Selection(curve.lam[curve.best], curve, len(curve.lam))
    return _overruled(first, second, is_false, exact)


def _overruled(
    first: Selection, second: Selection, is_false: BoolArray, exact: BoolArray
) -> Selection:
    """Take the second selection for each output whose first is a false minimum."""
    curve = second.curve if (is_false | exact).all() else first.curve
    lam = np.where(is_false, second.lam, first.lam)
    return Selection(lam, curve, first.evaluations + second.evaluations)


def require_affordable_folds(count: int, work_each: float) -> None:
    """Refuse so many folds that they would take over an hour, given the work for one."""
    if (hours := count * work_each / cost.HOUR) > 1:
        most = int(cost.HOUR / work_each)
        fewer = f"at most {most:,} folds, or " if most > 1 else ""
        raise TooLargeError(
            f"Cross-validation over {count:,} folds would take about {hours:.1f} hours, and the "
            f'limit is one. Use {fewer}the rule "gcv", which needs no folds'
        )


def _require_factorable(name: str, problem: Problem) -> None:
    """Refuse a criterion that factors the system at every trial, if that would take too long."""
    pencil = problem.pencil
    trial = cost.factored_trial(pencil) if name == "loo" else cost.factorisation(pencil)
    if cost.TYPICAL_TRIALS * trial > cost.REFUSAL_LIMIT:
        raise TooLargeError(
            f'The rule "{name}" must factor the system for every lambda that it tries, and '
            f'{pencil.size:,} weights on this grid are too many. Use "gcv", or fewer intervals'
        )

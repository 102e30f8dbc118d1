"""Every rule for lam by its name, for any problem."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, finite_array, one_of
from mobydic.errors import InputError, NoRootError, NoRootWarning, TooLargeError
from mobydic.regularisation import rules
from mobydic.regularisation.paths import TRIALS, FactoredPath, Path
from mobydic.regularisation.problem import Problem
from mobydic.regularisation.roots import Principle
from mobydic.regularisation.search import Curve, search
from mobydic.solvers.direct import cheapest

ROOTS = ("discrepancy", "chi2")
NEED_NOISE = ("upre", *ROOTS)
RULES = (
    "auto",
    "gcv",
    "local",
    "loo",
    "test",
    "kfold",
    "aic",
    "bic",
    "reml",
    "stable",
    "lcurve",
    *NEED_NOISE,
)
FEW_SPARE, MANY_DOF = 200, 1 / 8  # rows, and a share of the rows: where GCV's minimum is checked
FALSE_MINIMUM = 1.3  # times the dof that REML chooses
# Shares of the rows: the dof from which GCV nearly interpolates, and below which a minimum among
# dof <= m / 2 is a true dip, and not just pressed against that cap.
INTERPOLATING, INSIDE_CAP = 0.75, 0.45
LONGEST_SEARCH = 600.0  # estimated seconds


@dataclass(frozen=True, eq=False)
class Aids:
    """What some rules need besides the path. Only the rule's own must be set."""

    variance: Any = None
    """Of the noise in a row of weight 1, for each output."""
    test: Any = None
    """The `Rule` that scores the test rows."""
    folds: Sequence[rules.Fold] = ()
    blocks: Callable[[], Iterable[rules.RowBlock]] = tuple
    mean: Path | None = None
    most_dof: float | None = None
    """That of the whole problem with no penalty, where the path holds only a part of it."""


class Choice(NamedTuple):
    """Each output's lam, and how it was found."""

    lam: FloatArray
    curve: Curve | None = None
    evaluations: int = 0
    caveats: tuple[str, ...] = ()

    def announce(self) -> None:
        """Warn of each lam that only stands in for a root."""
        for caveat in self.caveats:
            warnings.warn(caveat, NoRootWarning, stacklevel=4)


def checked_lam(lam: Any, outputs: int) -> FloatArray | str:
    """Return the name of a rule, or a lam for each output."""
    if isinstance(lam, str):
        return one_of(lam, RULES, "rule for lam")
    values = finite_array(lam, "lam").ravel()
    if len(values) not in (1, outputs) or (values < 0).any():
        raise InputError(f"lam must be at least 0, as one number or one an output, not {lam}")
    return np.broadcast_to(values, outputs)


def require_needs(rule: Any, *, noise: bool, test: bool, folds: bool) -> None:
    """Raise an error unless the rule has what it needs, given which options are present."""
    name = rule if isinstance(rule, str) else None
    if name in NEED_NOISE and not noise:
        raise InputError(f'The rule "{name}" needs noise, the standard deviation of the errors')
    if name == "test" and not test:
        raise InputError('The rule "test" needs held-out rows: test=(X, y), or Xt and Yt')
    if folds and name != "kfold":
        raise InputError('folds is only for the rule "kfold"')


def choose(
    name: str, path: Path, aids: Aids, explained: BoolArray, *, fine: bool, complete: bool = True
) -> Choice:
    """Apply a rule. Outputs that the free part has `explained` leave it nothing to judge."""
    problem = path.problem
    rows, free = problem.equations.independent.max(), problem.pencil.free.shape[1]
    most = min(rows / 2 if name in ("aic", "bic") else rows, problem.pencil.size)
    if explained.all() or most <= free:
        return Choice(problem.rigid)
    if name == "auto":
        return _guarded_gcv(path, aids, explained, fine)
    if name == "local":
        return _local_gcv(path, aids, explained, fine)
    if name in ROOTS:
        return _solve(name, path, aids, explained, complete)
    if name in ("loo", "reml") and problem.probes is not None:
        _require_factorable(name, problem)
    curve = replace(search(path, _rule(name, path, aids), fine=fine, judged=~explained), rule=name)
    if name == "lcurve" and (curve.score.min(axis=0) >= 1)[~explained].any():
        raise NoRootError('The L-curve has no corner. Use another rule, such as "gcv"', "small")
    return Choice(np.where(explained, problem.rigid, curve.lam[curve.best]), curve, len(curve.lam))


def _guarded_gcv(path: Path, aids: Aids, explained: BoolArray, fine: bool) -> Choice:
    """Take GCV's minimum, unless it rests on few spare rows and REML wants far fewer dof.

    GCV judges a fit by its m - dof spare rows. Where those are few, chance can dig a false minimum
    that interpolates the noise. REML judges by all the rows, and has no such minimum.
    """
    first = choose("gcv", path, aids, explained, fine=fine)
    if first.curve is None:
        return first
    rows, dof = path.problem.equations.independent, first.curve.dof[first.curve.best]
    is_doubtful = ~explained & (rows - dof < FEW_SPARE) & (dof > MANY_DOF * rows)
    if not is_doubtful.any():
        return first
    # REML needs a factorisation. On a grid too large for one, AIC keeps half the rows spare.
    arbiter = "reml" if path.problem.probes is None else "aic"
    second = choose(arbiter, path, aids, ~is_doubtful, fine=False)
    least = path.problem.least_dof if second.curve is None else second.curve.dof[second.curve.best]
    is_false = is_doubtful & (dof > FALSE_MINIMUM * least)
    return _overruled(first, second, is_false, explained)


def _local_gcv(path: Path, aids: Aids, explained: BoolArray, fine: bool) -> Choice:
    """Take GCV's minimum, unless it nearly interpolates and GCV has another among dof <= m / 2.

    Unlike REML, this does not trust the penalty as a prior, so it suits one that ignores the
    inputs' units or pulls towards zero.
    """
    first, equations = choose("gcv", path, aids, explained, fine=fine), path.problem.equations
    if first.curve is None:
        return first
    rows = equations.independent
    is_doubtful = ~explained & (first.curve.dof[first.curve.best] > INTERPOLATING * rows)
    is_doubtful &= rows / 2 > path.problem.least_dof + 1
    if not is_doubtful.any():
        return first
    curve = search(path, rules.gcv(equations, most_share=0.5), fine=fine, judged=is_doubtful)
    is_false = is_doubtful & (curve.dof[curve.best] < INSIDE_CAP * rows)
    second = Choice(curve.lam[curve.best], curve, len(curve.lam))
    return _overruled(first, second, is_false, explained)


def _overruled(first: Choice, second: Choice, is_false: BoolArray, explained: BoolArray) -> Choice:
    """Take the second choice for each output whose first is false."""
    curve = second.curve if (is_false | explained).all() else first.curve
    lam = np.where(is_false, second.lam, first.lam)
    return Choice(lam, curve, first.evaluations + second.evaluations)


def _require_factorable(name: str, problem: Problem) -> None:
    """Refuse a rule that factors the system at every trial, if that would take too long."""
    pencil = problem.pencil
    seconds = FactoredPath.cost(pencil) if name == "loo" else cheapest(pencil).cost(pencil)
    if TRIALS * seconds > LONGEST_SEARCH:
        raise TooLargeError(
            f'The rule "{name}" must factor the system for every lambda that it tries, and '
            f'{pencil.size:,} weights on this grid are too many. Use "gcv", or fewer intervals'
        )


def _rule(name: str, path: Path, aids: Aids) -> rules.Rule:
    problem, equations = path.problem, path.problem.equations
    makers: dict[str, Callable[[], rules.Rule]] = {
        "gcv": lambda: rules.gcv(equations),
        "loo": lambda: rules.leave_one_out(equations, aids.blocks),
        "test": lambda: aids.test,
        "kfold": lambda: rules.k_fold(aids.folds),
        "aic": lambda: rules.information(equations, 2.0),
        "bic": lambda: rules.information(equations, np.log(equations.independent)),
        "reml": lambda: rules.reml(problem),
        "stable": lambda: rules.stable(problem, aids.most_dof),
        "upre": lambda: rules.upre(equations, aids.variance),
        "lcurve": lambda: rules.l_curve(problem),
    }
    return makers[name]()


def _solve(name: str, path: Path, aids: Aids, explained: BoolArray, complete: bool) -> Choice:
    lams, evaluations, caveats = path.problem.rigid, 0, []
    for k in np.flatnonzero(~explained):
        root = Principle(name, path, int(k), aids.variance[k], aids.mean).solve(complete=complete)
        lams[k], evaluations = root.lam, evaluations + len(root.points)
        if root.caveat:
            caveats.append(f"Output {k}: " * (len(lams) > 1) + root.caveat)
    return Choice(lams, None, evaluations, tuple(caveats))

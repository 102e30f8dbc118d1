"""Select lam for a fit of a table. `select_lambda` is the whole procedure.

`mobydic.selection` holds the criteria, which see only a problem. This file gives them what they
need of the rows: folds, test rows, leverages, probes for the trace, and sums that are accurate
enough to judge by.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add, itemgetter
from typing import Self

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.data.assembly import trace_probes
from mobydic.data.columns import Columns
from mobydic.data.rows import Data, Rows, Samples, in_memory, rereadable
from mobydic.errors import ConvergenceError, InputError
from mobydic.penalties.elastic_net import ElasticNet
from mobydic.regression.problem import FitProblem, Lambda
from mobydic.regression.spec import FitSpec
from mobydic.selection.criteria import Fold, RowBlock
from mobydic.selection.options import (
    Split,
    restricted,
)
from mobydic.selection.paths import FactoredPath, LambdaPath, SpectralPath, cheapest_path
from mobydic.selection.search import Curve
from mobydic.selection.select import BY_GCV, Selection, apply_criterion, require_affordable_folds
from mobydic.simplicial import Basis
from mobydic.solvers import NormalEquations, Pencil, Problem, cost
from mobydic.solvers.pencil import TINY_LAM
from mobydic.solvers.traces import random_bits

RSS_ROUNDING = 1e-14  # of an RSS that is computed from the sums, against their energy
SEARCHABLE = 1e-8  # of the energy: a smaller RSS has too few digits left, so rows are summed again
MOST_SEARCHES = 3  # a safeguard: on exact data the RSS never stands clear of rounding
BLOCK_ROWS = 2**12  # whose leverages are found together
SPECTRAL_ENTRIES = 2**23  # rows times modes, past which leverages are cheaper from a factorisation

# These aim to match the noise or the L-curve's corner, not to predict, so their lam is final.
NOT_PREDICTIVE = ("discrepancy", "chi2", "lcurve")


def select_lambda(problem: FitProblem, spec: FitSpec) -> tuple[FitProblem, Lambda]:
    """Return each output's lam against the RSS: the given one, or the one that a criterion selects.

    The problem comes back too. It has the same solutions, but its sums may be about a better
    origin, and it has probes if its dof must be estimated.
    """
    if spec.lam is not None and not isinstance(spec.lam, str):
        scale = problem.system.equations.total_weight if spec.lam_per_weight else 1.0
        lam = Lambda(spec.lam * scale, lowered_by="gcv" if spec.lam_is_searched else None)
        return _with_probes(problem, trials=1) if spec.needs_dof else problem, lam
    criterion = spec.lam or "auto"
    if problem.elastic_net is not None:
        return problem, _cross_validated_l1(problem, problem.elastic_net, criterion, spec)
    system, selection = _apply(criterion, problem, spec)
    lam = Lambda(selection.lam, selection.curve)
    if criterion not in NOT_PREDICTIVE:
        lam = lam._replace(lowered_by="test" if criterion == "test" else "gcv")
    return replace(problem, system=system), lam


def _apply(criterion: str, fit: FitProblem, spec: FitSpec) -> tuple[Problem, Selection]:
    """Apply a criterion under the squared penalty."""
    # 1. Decide between exact and estimated traces.
    basis, rows, problem = fit.basis, fit.rows, _with_probes(fit, cost.TYPICAL_TRIALS).system
    final_probes = problem.probes
    if problem.probes is None:
        if criterion == "auto" and spec.is_log:
            # A log counts as few rows, and GCV then charges too much for each dof. REML does not.
            criterion = "reml"
        count = problem.equations.rows
        if criterion in BY_GCV and cost.gcv_gains_from_estimates(problem.pencil, count):
            problem = replace(problem, probes=trace_probes(basis, rows))  # for the search alone

    # 2. Set aside the outputs that need no more than the penalty's null space.
    observed, exact = _find_exact_outputs(_ObservedRows(problem, basis, rows, spec))
    most_dof = min(observed.problem.equations.rows, problem.pencil.size)
    if exact.all() or most_dof <= problem.pencil.identified.shape[1]:
        return replace(observed.problem, probes=final_probes), Selection(problem.infinite_lam)

    # 3. Apply the criterion. If the fit is so close that its RSS is lost in the rounding of the
    # sums, sum the rows again about that fit and repeat.
    observed = _able_to_resolve_noise(observed)
    for _ in range(MOST_SEARCHES):
        path = _path_for(criterion, observed.problem)
        selection = apply_criterion(criterion, path, observed, exact, fine=criterion not in BY_GCV)
        if (exact | _is_resolved(criterion, observed, selection)).all():
            break
        weights = observed.problem.solve(selection.lam).weights
        observed = replace(observed.summed_about(weights), test_origin=weights)
    selection.warn()
    return replace(observed.problem, probes=final_probes), selection


def _with_probes(problem: FitProblem, trials: int) -> FitProblem:
    """Add the probes that estimate the dof, if so many exact traces would take too long."""
    system = problem.system
    if not cost.must_estimate_traces(system.pencil, system.equations.rows, trials):
        return problem
    probes = trace_probes(problem.basis, problem.rows)
    return replace(problem, system=replace(system, probes=probes))


def _cross_validated_l1(
    problem: FitProblem, penalty: ElasticNet, criterion: str, spec: FitSpec
) -> Lambda:
    """An L1 fit is not linear in y and has no hat matrix, so only held-out rows can judge it."""
    if criterion == "test" and spec.test is not None:
        folds = [(problem.system, spec.test.normal_equations(problem.basis, clamp=True))]
    else:
        rows = rereadable(problem.rows, "folds")
        folds = fold_problems(problem.system, problem.basis, rows, spec.splits)
    lams, scores = penalty.cross_validate(problem.constrained(spec)[0], folds)
    curve = Curve(lams, scores[:, None], np.full_like(lams, np.nan), criterion)
    return Lambda(curve.lam[curve.best], curve)


@dataclass(frozen=True, eq=False)
class _ObservedRows:
    """The `Observations` of a fit: a problem, and the rows behind it."""

    problem: Problem
    basis: Basis
    rows: Data
    spec: FitSpec
    test_origin: FloatArray | None = None
    """The weights about which the test rows are summed. None is their own level."""
    most_dof = None

    @property
    def variance(self) -> FloatArray | None:
        return self.spec.noise.variance

    @cached_property
    def test_set(self) -> NormalEquations:
        assert self.spec.test is not None
        return self.spec.test.normal_equations(self.basis, self.test_origin, clamp=True)

    @property
    def folds(self) -> list[Fold]:
        rows, splits = rereadable(self.rows, "folds"), self.spec.splits
        each = cost.FEWEST_TRIALS * cost.one_solve(self.problem.pencil)
        require_affordable_folds(splits if isinstance(splits, int) else len(splits), each)
        problems = fold_problems(self.problem, self.basis, rows, splits)
        return [Fold(self._fitter(fitted), held_out) for fitted, held_out in problems]

    @property
    def mean_path(self) -> LambdaPath | None:
        if (mean := self.spec.noise.mean) is None:
            return None
        means = replace(in_memory(self.rows, "repeats"), targets=Columns.of(mean, "repeats"))
        equations = means.normal_equations(self.basis, self.problem.equations.origin)
        return cheapest_path(replace(self.problem, equations=equations))

    def row_blocks(self) -> Iterator[RowBlock]:
        for piece in rereadable(self.rows, "This fit").pieces():
            for start in range(0, piece.rows, BLOCK_ROWS):
                X, y, weights = piece.read(slice(start, start + BLOCK_ROWS))
                if len(X):
                    yield self.basis.matrix(X), y, weights

    def summed_about(self, origin: FloatArray) -> Self:
        """Sum the training rows again, about other weights."""
        equations = self.rows.normal_equations(self.basis, origin)
        return replace(self, problem=replace(self.problem, equations=equations))

    def _fitter(self, fold: Problem) -> Callable[[float], FloatArray | None]:
        """Return the cheapest way to a fold's weights at many lams. Their dof are not needed."""
        share = 1.0
        if self.spec.lam_per_weight:
            share = fold.equations.total_weight / self.problem.equations.total_weight
        pays = cost.spectrum_pays_without_traces(
            fold.pencil, fold.equations.rows, self.rows.outputs
        )
        path = SpectralPath(fold) if pays and self.problem.probes is None else None

        def fit(lam: float) -> FloatArray | None:
            if path is not None:
                trial = path.at(lam * share)
                return None if trial is None else fold.pencil.break_ties(trial.weights)
            try:
                return fold.solve(np.full(fold.prior.shape[1], lam * share)).weights
            except ConvergenceError:
                return None

        return fit


def _find_exact_outputs(observed: _ObservedRows) -> tuple[_ObservedRows, BoolArray]:
    """Tell which outputs the null space fits to the last digit. That may take new sums."""
    problem = observed.problem
    fit = problem.solve(problem.infinite_lam).weights
    exact = problem.equations.rss(fit) <= SEARCHABLE * problem.equations.energy
    if exact.any():  # too close to tell from these sums
        observed = observed.summed_about(fit)
        equations = observed.problem.equations
        rounding = (RSS_ROUNDING * np.abs(fit).max(axis=0)) ** 2 * equations.total_weight
        exact = equations.rss(fit) <= rounding
    return observed, exact


def _able_to_resolve_noise(observed: _ObservedRows) -> _ObservedRows:
    """Sum the rows about a close fit, if the stated noise is below the rounding of the sums."""
    problem, variance = observed.problem, observed.variance
    equations = problem.equations
    if variance is None or (variance * equations.rows >= SEARCHABLE * equations.energy).all():
        return observed
    lams = np.full(len(variance), TINY_LAM * problem.pencil.balance)
    return observed.summed_about(problem.solve(lams).weights)


def _path_for(criterion: str, problem: Problem) -> LambdaPath:
    rows = problem.equations.rows
    has_many_leverages = rows * min(rows, problem.pencil.size) > SPECTRAL_ENTRIES
    if criterion == "loo" and has_many_leverages and problem.probes is None:
        return FactoredPath(problem)
    return cheapest_path(problem)


def _is_resolved(criterion: str, observed: _ObservedRows, selection: Selection) -> BoolArray:
    """Tell, for each output, whether the RSS at the selected lam stands clear of rounding."""
    sums = observed.test_set if criterion == "test" else observed.problem.equations
    curve = selection.curve
    if curve and curve.rule in ("gcv", "test") and (curve.lam[curve.best] >= selection.lam).all():
        # These scores give the RSS without another solve.
        spare = 1 if criterion == "test" else 1 - curve.dof[curve.best] / sums.independent
        rss = curve.score.min(axis=0) * spare**2 * sums.total_weight
    else:
        rss = sums.rss(observed.problem.solve(selection.lam).weights)
    return np.asarray(rss >= SEARCHABLE * sums.energy)


def fold_problems(
    problem: Problem, basis: Basis, rows: Rows, splits: list[Split] | int
) -> list[tuple[Problem, NormalEquations]]:
    """Return each fold's problem, and the sums of the rows that it holds out."""
    origin, penalty = problem.equations.origin, problem.pencil.penalty
    if isinstance(splits, int):
        every_fold = rows.total(partial(_random_fold_sums, basis, origin, splits), _add_each)
        held = [sums for sums in every_fold if sums.rows]
        if len(held) < 2:
            raise InputError("Cross-validation over folds needs more rows that have some weight")
        fitted = _all_but_each(held)
    else:
        fitted, held = _listed_fold_sums(basis, origin, splits, in_memory(rows, "folds"))
    return [
        (Problem(own, Pencil(own.gram, penalty), problem.prior), held_out)
        for own, held_out in zip(fitted, held, strict=True)
    ]


def _listed_fold_sums(
    basis: Basis, origin: FloatArray, splits: list[Split], samples: Samples
) -> tuple[list[NormalEquations], list[NormalEquations]]:
    """Return the sums of each split's training rows, and those of its held-out rows."""

    def sums(rows: IntArray) -> NormalEquations:
        return samples.changed(itemgetter(rows)).normal_equations(basis, origin)

    used = samples.in_use
    splits = restricted(splits, used)
    held = [sums(split.held) for split in splits]
    times_held = np.bincount(np.concatenate([split.held for split in splits]), minlength=len(used))
    if all(split.fitted is None for split in splits) and (times_held == used).all():
        return _all_but_each(held), held  # the folds are a partition, so no row is read twice
    return [sums(split.training(used)) for split in splits], held


def _random_fold_sums(
    basis: Basis, origin: FloatArray, count: int, piece: Samples
) -> list[NormalEquations]:
    """Sum each fold of a piece. A row's fold follows from its index alone, so none is listed."""
    start = piece.start or 0
    folds = random_bits(np.arange(start, start + piece.rows)) % np.uint64(count)
    piece = replace(piece, start=start)  # as a piece of a stream, it may have no row of a fold
    return [piece.reweighted(folds == k).normal_equations(basis, origin) for k in range(count)]


def _add_each(left: list[NormalEquations], right: list[NormalEquations]) -> list[NormalEquations]:
    return list(map(add, left, right))


def _all_but_each(held: list[NormalEquations]) -> list[NormalEquations]:
    """Add up the other folds for each fold. Subtracting it from the total would lose digits."""
    return [reduce(add, held[:i] + held[i + 1 :]) for i in range(len(held))]

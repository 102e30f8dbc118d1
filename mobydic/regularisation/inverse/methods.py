"""Pick a method for a system, select lam if it is not given, and solve."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.regularisation.inverse.hybrid import EstimatedSpectrum, Projected, select_and_grow
from mobydic.regularisation.inverse.matrices import MOST_DENSE, Matrix, as_sparse, scaled_rows
from mobydic.regularisation.inverse.reductions import (
    Decomposed,
    Factored,
    Reduction,
    by_dense_cholesky,
    solution_at,
)
from mobydic.regularisation.inverse.system import System
from mobydic.selection.criteria import Fold, RowBlock
from mobydic.selection.options import Split
from mobydic.selection.paths import LambdaPath
from mobydic.selection.select import BY_GCV, Selection, apply_criterion, require_affordable_folds
from mobydic.solvers import Penalty, Pencil, cost
from mobydic.solvers.traces import ROWS_AT_ONCE
from mobydic.threads import blas_threads_for, one_blas_thread

METHODS = ("auto", "svd", "cholesky", "hybrid")
TINY_SVD = cost.svd(150, 150)  # below which nothing is much quicker
QUICK_SVD = 1.5 * cost.svd(1100, 1100)  # up to which even a sparse matrix is decomposed
LARGEST_SVD = cost.svd(4000, 4000)  # up to which a dense matrix is
VERY_TALL = 20  # rows to a column, from which an SVD costs less than iterating, whatever the size
MOST_PAIRS = 3 * 10**7  # of entries that share a row of a sparse M: the work of forming M'M
NEED_TRACES = (*BY_GCV, "stable", "upre", "aic", "bic", "reml")
SELECTED_TOLERANCE = 1e-3  # of hybrid LSQR: a selected lam is itself far less certain
GIVEN_TOLERANCE = 1e-8
SQUARED_ROUNDING = 1e-27  # a sum of squared errors that is only rounding, against that of the terms


@dataclass(frozen=True, eq=False)
class TikhonovSpec:
    """The checked options that steer a solve. Rows and targets are in the form of the system's."""

    lam: FloatArray | str
    """Each output's lam, or the name of a criterion."""
    variance: FloatArray | None = None
    test: tuple[Matrix, FloatArray] | None = None
    splits: list[Split] = field(default_factory=list)
    mean: FloatArray | None = None
    """The mean of repeated measurements, as a column."""
    tolerance: float | None = None

    def of_output(self, k: int) -> "TikhonovSpec":
        """Return the options for one output."""
        return replace(
            self,
            lam=self.lam if isinstance(self.lam, str) else self.lam[[k]],
            variance=None if self.variance is None else self.variance[[k]],
            test=self.test and (self.test[0], self.test[1][:, [k]]),
        )


class MethodOutcome(NamedTuple):
    """The steps d from x0, a column an output, and how they were found."""

    steps: FloatArray
    selection: Selection
    method: str
    reduction: Decomposed | Factored | None = None
    subspace: int | None = None
    """The dimension of hybrid LSQR's subspace."""


def solve_system(system: System, spec: TikhonovSpec, method: str) -> MethodOutcome:
    """Solve by one of `METHODS`."""
    if method == "auto":
        method = _cheapest_method(system)
        if method == "svd" and (outcome := _without_svd(system, spec.lam)):
            return outcome
    if method == "hybrid":
        with one_blas_thread():  # threads only slow the products of single vectors
            return _hybrid(system, spec)
    if method == "cholesky":
        system = replace(system, matrix=as_sparse(system.matrix, "A"))
    reduce: Callable[[System], Decomposed | Factored] = (
        Decomposed.of if method == "svd" else Factored
    )
    with blas_threads_for(_svd_work(system) if method == "svd" else 0.0):
        reduction = reduce(system)
        selection = ObservedSystem(system, spec, reduction, reduce).select()
        return MethodOutcome(solution_at(reduction, selection.lam), selection, method, reduction)


def _cheapest_method(system: System) -> str:
    matrix, work = system.matrix, _svd_work(system)
    rows, columns = matrix.shape
    if isinstance(matrix, np.ndarray):
        return "svd" if work <= LARGEST_SVD or rows > VERY_TALL * columns else "hybrid"
    if work <= QUICK_SVD and rows * columns <= MOST_DENSE // 8:
        return "svd"
    if (
        sparse.issparse(matrix)
        and np.square(np.diff(matrix.indptr), dtype=float).sum() <= MOST_PAIRS
    ):
        penalty = Penalty.without_null_space(system.regulariser.square)
        trial = cost.factored_trial(Pencil(sparse.csr_array(matrix.T @ matrix), penalty))
        if cost.TYPICAL_TRIALS * trial <= cost.EXACT_TRACE_BUDGET:
            return "cholesky"
    return "hybrid"


def _svd_work(system: System) -> float:
    """Count M's SVD and, unless it is diagonal, that of L, whose left vectors are not needed."""
    rows, columns = map(int, system.matrix.shape)
    of_regulariser = 0.0 if system.regulariser.is_diagonal else cost.svd(columns, columns) / 2
    return cost.svd(rows, columns) + of_regulariser


def _without_svd(system: System, lam: FloatArray | str) -> MethodOutcome | None:
    """Solve a dense system at given lams by its normal equations, if that is quicker and safe."""
    work = _svd_work(system)
    if isinstance(lam, str) or not isinstance(system.matrix, np.ndarray) or work < TINY_SVD:
        return None
    with blas_threads_for(work / 10):
        steps = by_dense_cholesky(system, lam)
    return None if steps is None else MethodOutcome(steps, Selection(lam), "cholesky")


def _hybrid(system: System, spec: TikhonovSpec) -> MethodOutcome:
    """Each output has a subspace of its own. They share the estimate of the spectrum."""
    criterion = spec.lam if isinstance(spec.lam, str) else None
    if criterion == "loo":
        raise InputError(
            'The rule "loo" needs every leverage, which hybrid LSQR cannot give. Use "gcv" or '
            '"kfold", or method="svd"'
        )
    spectrum = EstimatedSpectrum(system) if criterion in NEED_TRACES else None
    outcomes = [
        _hybrid_output(replace(system, targets=system.targets[:, [k]]), spec.of_output(k), spectrum)
        for k in range(system.targets.shape[1])
    ]
    if len(outcomes) == 1:
        return outcomes[0]
    selections = [outcome.selection for outcome in outcomes]
    selection = Selection(
        np.concatenate([each.lam for each in selections]),
        evaluations=sum(each.evaluations for each in selections),
        caveats=tuple(caveat for each in selections for caveat in each.caveats),
    )
    steps = np.hstack([outcome.steps for outcome in outcomes])
    return MethodOutcome(
        steps, selection, "hybrid", None, max(each.subspace or 0 for each in outcomes)
    )


def _hybrid_output(
    system: System, spec: TikhonovSpec, spectrum: EstimatedSpectrum | None
) -> MethodOutcome:
    usual = SELECTED_TOLERANCE if isinstance(spec.lam, str) else GIVEN_TOLERANCE
    tolerance = spec.tolerance or usual
    projections = [main := Projected(system, tolerance, spectrum)]

    def reduce(other: System) -> Projected:
        """Project a fold, or the mean of the repeats. It then grows along with the main one."""
        projections.append(projection := Projected(other, tolerance))
        projection.project()
        return projection

    observed = ObservedSystem(system, spec, main, reduce)
    selection = select_and_grow(observed.select, projections, spectrum)
    return MethodOutcome(
        solution_at(main, selection.lam), selection, "hybrid", None, main.krylov.steps
    )


@dataclass(frozen=True, eq=False)
class ObservedSystem:
    """The `Observations` of a system. `reduce` makes reductions like `main` of related systems."""

    system: System
    spec: TikhonovSpec
    main: Reduction
    reduce: Callable[[System], Reduction]

    def select(self, complete: bool = True) -> Selection:
        """Return the given lams, or apply the criterion to the reductions as they now are."""
        if not isinstance(self.spec.lam, str):
            return Selection(self.spec.lam)
        path, energy = self.main.path, np.square(self.system.targets).sum(axis=0)
        rss = path.problem.equations.rss(path.problem.null_space_fit)
        exact = rss <= SQUARED_ROUNDING * energy
        return apply_criterion(self.spec.lam, path, self, exact, fine=True, complete=complete)

    @property
    def variance(self) -> FloatArray | None:
        return self.spec.variance

    @property
    def most_dof(self) -> float:
        if isinstance(self.main, Projected):
            return self.main.most_dof
        return int(min(self.system.matrix.shape))

    @property
    def test_set(self) -> "_HeldOutRows":
        assert self.spec.test is not None
        return _HeldOutRows(*self.spec.test, self.main.lift)

    @cached_property
    def folds(self) -> list[Fold]:
        if isinstance(self.main, Decomposed):
            require_affordable_folds(len(self.spec.splits), cost.svd(*self.system.matrix.shape))
        elif isinstance(self.main, Factored):
            each = cost.FEWEST_TRIALS * cost.one_solve(self.main.problem.pencil)
            require_affordable_folds(len(self.spec.splits), each)
        return [self._fold(split) for split in self.spec.splits]

    @property
    def mean_path(self) -> LambdaPath | None:
        return None if self._mean is None else self._mean.path

    def row_blocks(self) -> Iterator[RowBlock]:
        main, targets = self.main, self.system.targets
        rows = main.decomposition.modes if isinstance(main, Decomposed) else self.system.matrix
        for start in range(0, len(targets), ROWS_AT_ONCE):
            block = slice(start, start + ROWS_AT_ONCE)
            yield rows[block], targets[block], None

    @cached_property
    def _mean(self) -> Reduction | None:
        if self.spec.mean is None:
            return None
        if isinstance(self.main, Decomposed):
            return Decomposed(self.main.decomposition, self.spec.mean)
        return self.reduce(replace(self.system, targets=self.spec.mean))

    def _fold(self, split: Split) -> Fold:
        matrix, targets = self.system.matrix, self.system.targets
        rows = split.training(np.ones(len(targets), bool))
        fitted = self.reduce(
            System(scaled_rows(matrix, rows), targets[rows], self.system.regulariser)
        )
        held_out = _HeldOutRows(scaled_rows(matrix, split.held), targets[split.held])
        return Fold(partial(_fit_outputs, fitted, targets.shape[1]), held_out)


def _fit_outputs(reduction: Reduction, outputs: int, lam: float) -> FloatArray:
    return solution_at(reduction, np.full(outputs, lam))


class _HeldOutRows(NamedTuple):
    """`HeldOut` rows of a matrix. `lift` turns the weights that they judge into d."""

    matrix: Matrix
    targets: FloatArray
    lift: Callable[[FloatArray], FloatArray] = np.asarray

    @property
    def total_weight(self) -> float:
        return len(self.targets)

    @property
    def energy(self) -> FloatArray:
        """Zero: the residuals are formed one by one, so their sum of squares does not cancel."""
        return np.zeros(self.targets.shape[1])

    def rss(self, weights: FloatArray) -> FloatArray:
        return np.asarray(np.square(self.matrix @ self.lift(weights) - self.targets).sum(axis=0))

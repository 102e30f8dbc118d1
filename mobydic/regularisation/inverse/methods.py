"""Pick a method for a system, give the rule what it needs, and solve."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.regularisation import rules
from mobydic.regularisation.choosing import Aids, Choice, choose
from mobydic.regularisation.folds import Split
from mobydic.regularisation.inverse.hybrid import Probes, Projected, settle
from mobydic.regularisation.inverse.matrices import MOST_DENSE, Matrix, as_sparse, scaled_rows
from mobydic.regularisation.inverse.reductions import (
    Decomposed,
    Factored,
    Reduction,
    solution_at,
)
from mobydic.regularisation.inverse.system import System
from mobydic.regularisation.inverse.tall import by_normal_equations
from mobydic.regularisation.leverages import ROWS_AT_ONCE
from mobydic.regularisation.paths import EXACT_SECONDS, TRIALS, FactoredPath, Trial
from mobydic.solvers import Penalty, Pencil
from mobydic.threads import blas_threads_for

METHODS = ("auto", "svd", "cholesky", "hybrid")
SMALL = 1100**3  # rows x columns x the lesser of them, for an SVD of about a second
LARGE = 4000**3  # the same, up to which a dense matrix is decomposed
TINY = 150**3  # the same, below which nothing is much quicker
MOST_PAIRS = 3 * 10**7  # of entries within the rows of a sparse matrix, to form M'M
NEED_TRACES = ("stable", "gcv", "upre", "aic", "bic", "reml")
CHOSEN_TOLERANCE, GIVEN_TOLERANCE = 1e-3, 1e-8


@dataclass(frozen=True, eq=False)
class Request:
    """Each output's lam, or a rule and what it needs. Targets are in the form of the system's."""

    lam: FloatArray | str
    variance: FloatArray | None = None
    test: tuple[Matrix, FloatArray] | None = None
    splits: list[Split] = field(default_factory=list)
    mean: FloatArray | None = None
    tolerance: float | None = None

    def of_output(self, k: int) -> "Request":
        """Return the request for one output."""
        return replace(
            self,
            lam=self.lam if isinstance(self.lam, str) else self.lam[[k]],
            variance=None if self.variance is None else self.variance[[k]],
            test=self.test and (self.test[0], self.test[1][:, [k]]),
        )


class Outcome(NamedTuple):
    """The steps d from x0, a column an output, and how they were found."""

    steps: FloatArray
    choice: Choice
    method: str
    reduction: Decomposed | Factored | None = None
    subspace: int | None = None


def solve_system(system: System, request: Request, method: str) -> Outcome:
    """Solve by one of `METHODS`."""
    if method == "auto" and (outcome := _without_svd(system, request.lam)):
        return outcome
    method = _automatic(system) if method == "auto" else method
    if method == "hybrid":
        with blas_threads_for(0.0):  # threads only slow the products of single vectors
            return _hybrid(system, request)
    if method == "cholesky":
        system = replace(system, matrix=as_sparse(system.matrix, "A"))
    reduce: Callable[[System], Decomposed | Factored] = (
        Decomposed.of if method == "svd" else Factored
    )
    with blas_threads_for(_svd_work(system) / SMALL / 2 if method == "svd" else 0.0):
        reduction = reduce(system)
        choice = _chooser(system, request, reduction, reduce)(True)
        return Outcome(solution_at(reduction, choice.lam), choice, method, reduction)


def _without_svd(system: System, lam: FloatArray | str) -> Outcome | None:
    work = _svd_work(system)
    is_dense = isinstance(system.matrix, np.ndarray)
    if isinstance(lam, str) or not is_dense or work < TINY or _automatic(system) != "svd":
        return None
    with blas_threads_for(work / SMALL / 20):
        steps = by_normal_equations(system, lam)
    return None if steps is None else Outcome(steps, Choice(lam), "cholesky")


def _svd_work(system: System) -> int:
    rows, columns = map(int, system.matrix.shape)
    return (
        rows * columns * min(rows, columns) + (not system.roughness.is_diagonal) * columns**3 // 2
    )


def _automatic(system: System) -> str:
    matrix, work = system.matrix, _svd_work(system)
    if isinstance(matrix, np.ndarray):
        return "svd" if work <= LARGE or matrix.shape[0] > 20 * matrix.shape[1] else "hybrid"
    if work <= 1.5 * SMALL and matrix.shape[0] * matrix.shape[1] <= MOST_DENSE // 8:
        return "svd"
    if (
        sparse.issparse(matrix)
        and np.square(np.diff(matrix.indptr), dtype=float).sum() <= MOST_PAIRS
    ):
        pattern = Pencil(
            sparse.csr_array(matrix.T @ matrix), Penalty.with_nothing_free(system.roughness.square)
        )
        if TRIALS * FactoredPath.cost(pattern) <= EXACT_SECONDS:
            return "cholesky"
    return "hybrid"


def _hybrid(system: System, request: Request) -> Outcome:
    """Each output has a subspace of its own. They share the probes."""
    rule = request.lam if isinstance(request.lam, str) else None
    if rule == "loo":
        raise InputError(
            'The rule "loo" needs every leverage, which hybrid LSQR cannot give. Use "gcv" or '
            '"kfold", or method="svd"'
        )
    probes = Probes(system) if rule in NEED_TRACES else None
    outcomes = [
        _projected(replace(system, targets=system.targets[:, [k]]), request.of_output(k), probes)
        for k in range(system.targets.shape[1])
    ]
    if len(outcomes) == 1:
        return outcomes[0]
    choices = [outcome.choice for outcome in outcomes]
    choice = Choice(
        np.concatenate([each.lam for each in choices]),
        evaluations=sum(each.evaluations for each in choices),
        caveats=tuple(caveat for each in choices for caveat in each.caveats),
    )
    steps = np.hstack([outcome.steps for outcome in outcomes])
    return Outcome(steps, choice, "hybrid", None, max(each.subspace or 0 for each in outcomes))


def _projected(system: System, request: Request, probes: Probes | None) -> Outcome:
    usual = CHOSEN_TOLERANCE if isinstance(request.lam, str) else GIVEN_TOLERANCE
    tolerance = request.tolerance or usual
    parts = [main := Projected(system, tolerance, probes)]

    def reduce(other: System) -> Projected:
        parts.append(Projected(other, tolerance))
        return parts[-1]

    choice = settle(_chooser(system, request, main, reduce), parts, probes)
    return Outcome(solution_at(main, choice.lam), choice, "hybrid", None, main.krylov.steps)


def _chooser(
    system: System, request: Request, main: Reduction, reduce: Callable[[System], Reduction]
) -> Callable[[bool], Choice]:
    """Prepare what the rule needs once. The choice can be made again as the reductions grow."""
    if not isinstance(rule := request.lam, str):
        return lambda complete: Choice(rule)
    aids = Aids(
        request.variance,
        test=request.test and rules.Rule(partial(_test_error, main, *request.test)),
        folds=[_fold(system, split, reduce) for split in request.splits],
        blocks=partial(_row_blocks, system, main),
    )
    mean = None
    if rule == "chi2" and request.mean is not None:
        mean = (
            Decomposed(main.decomposition, request.mean)
            if isinstance(main, Decomposed)
            else reduce(replace(system, targets=request.mean))
        )

    def chosen(complete: bool) -> Choice:
        problem, energy = main.path.problem, np.square(system.targets).sum(axis=0)
        explained = problem.equations.rss(problem.free_fit) <= 1e-27 * energy
        most_dof = main.most_dof if isinstance(main, Projected) else min(system.matrix.shape)
        current = replace(aids, mean=None if mean is None else mean.path, most_dof=most_dof)
        return choose(rule, main.path, current, explained, fine=True, complete=complete)

    return chosen


def _test_error(main: Reduction, matrix: Matrix, targets: FloatArray, trial: Trial) -> FloatArray:
    return np.asarray(np.square(matrix @ main.lift(trial.weights) - targets).mean(axis=0))


def _fold(system: System, split: Split, reduce: Callable[[System], Reduction]) -> rules.Fold:
    rows = split.training(np.ones(len(system.targets), bool))
    fitted = reduce(
        System(scaled_rows(system.matrix, rows), system.targets[rows], system.roughness)
    )
    held, targets = scaled_rows(system.matrix, split.held), system.targets[split.held]

    def rss(lam: float) -> FloatArray:
        steps = solution_at(fitted, np.full(targets.shape[1], lam))
        return np.asarray(np.square(held @ steps - targets).sum(axis=0))

    return rules.Fold(len(targets), rss)


def _row_blocks(system: System, main: Reduction) -> Iterator[rules.RowBlock]:
    rows = main.decomposition.modes if isinstance(main, Decomposed) else system.matrix
    for start in range(0, len(system.targets), ROWS_AT_ONCE):
        block = slice(start, start + ROWS_AT_ONCE)
        yield rows[block], system.targets[block], None

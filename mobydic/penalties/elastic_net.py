"""Lasso and elastic net on a function's slopes or curvatures, as a quadratic program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints.active_set import ActiveSet
from mobydic.constraints.objective import STIFF, Objective, padded
from mobydic.constraints.rows import ConstraintRows
from mobydic.constraints.solving import (
    ROW_TOLERANCE,
    ConstrainedProblem,
    ConstrainedSolution,
    owners,
    require_consistent,
)
from mobydic.errors import ConvergenceError, TooLargeError
from mobydic.progress import progress
from mobydic.simplicial import Basis, Grid
from mobydic.solvers import NormalEquations, Problem, solve
from mobydic.solvers.pencil import TINY_LAM
from mobydic.solvers.qp import Optimum, Polyhedron, QuadraticProgram, solve_qp

MOST_DIFFERENCES = 200_000
STEP = 10**0.5  # between the lams that are tried
MOST_STEPS, PATIENCE = 20, 2
FORCING = 1e3  # times the lam that flattens an unconstrained fit: more would only cost digits


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """The penalty (1 - ratio) w'Qw + ratio spread (costs @ |rows @ w|), for one output.

    The spread of the targets gives both parts the same units.
    """

    rows: sparse.csr_array
    """The differences, each divided by its largest entry."""
    scales: FloatArray
    costs: FloatArray
    ratio: float
    spread: float = 1.0

    @classmethod
    def of(cls, basis: Basis, order: int, ratio: float) -> Self:
        """Charge the integral of the absolute derivatives of this order, over the unit box."""
        rows, volumes = differences(basis, order)
        if len(volumes) > MOST_DIFFERENCES:
            raise TooLargeError(
                f"l1_ratio needs an unknown for each of the grid's {len(volumes):,} differences, "
                f"and the limit is {MOST_DIFFERENCES:,}"
            )
        largest = abs(rows).max(axis=1).toarray().ravel() if len(volumes) else volumes
        return cls(
            sparse.csr_array(rows * (1 / largest[:, None])), largest, volumes * largest, ratio
        )

    def flattening(self, problem: Problem) -> float:
        """Return a lam from which on only the free part is left, by a feasible dual point."""
        pencil = problem.pencil
        pull = problem.rhs - pencil.gram_identified @ (pencil.identified.T @ problem.rhs)
        huge = 1e20 * pencil.balance
        bend = huge * solve(pencil, huge, pull).weights[:, 0]
        steepest = np.abs(self.scales * (self.rows @ bend)).max(initial=0.0)
        return float(2 * steepest / (self.ratio * self.spread))

    def solve(self, constrained: ConstrainedProblem, lam: float) -> ConstrainedSolution:
        """Return the minimum of the enforcer's problem, under its constraints."""
        problem, most = constrained.problem, self.flattening(constrained.problem)
        pencil, prior = problem.pencil, problem.prior[:, 0]
        if lam == 0 or not len(self.costs):
            return constrained.solve(problem.solve(np.zeros(1)).weights[:, 0], 0.0)
        if lam >= most:
            flat = problem.solve(problem.infinite_lam).weights[:, 0]
            if (
                found := constrained.solve(flat, float(problem.infinite_lam[0]))
            ).active_set is None:
                return found._replace(
                    active_set=ActiveSet(Objective(pencil, problem.infinite_lam[0]), self.rows[:0])
                )
            lam = min(lam, FORCING * max(most, pencil.balance))

        ridge = (
            float(np.clip(lam * (1 - self.ratio) / pencil.balance, TINY_LAM, STIFF))
            * pencil.balance
        )
        limits = ConstraintRows.joined(
            [block.rows for block in constrained.blocks] or [_no_rows(pencil.size)]
        )
        start = np.append(prior, limits.with_auxiliaries(prior)[pencil.size :])
        try:
            optimum = self._minimum(
                constrained, lam, ridge, limits.region.around(start, self.spread)
            )
            point = start + self.spread * optimum.x[: len(start)]
            if constrained.blocks:
                point = limits.region.nearest(
                    point, ROW_TOLERANCE * (constrained.spread or self.spread)
                )
        except ConvergenceError:
            if constrained.blocks:
                require_consistent(constrained.blocks, prior, self.spread, constrained.basis)
            raise
        weights = point[: pencil.size] if constrained.blocks else pencil.break_ties(point)
        tight = optimum.tight[: len(limits.lower)]
        vanishing = _widened(self.rows[self._vanishing(optimum)], len(start))
        held = sparse.vstack([limits.matrix[tight], vanishing], format="csr")
        return ConstrainedSolution(
            constrained.solve(weights, ridge).weights,  # they hold, so this only clips the last bit
            optimum.solver,
            ActiveSet(Objective(pencil, ridge), held),
            owners(constrained.blocks, tight) if constrained.blocks else (),
        )

    def cross_validate(
        self, whole: ConstrainedProblem, folds: Sequence[tuple[Problem, NormalEquations]]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lams that were tried, in rising order, and their held-out mean squares."""
        total, top = whole.problem.equations.total_weight, self.flattening(whole.problem)
        scores: dict[float, float] = {}

        def score(lam: float, report: Callable[[float], object]) -> None:
            rss = 0.0
            for fitted, held in folds:
                own = replace(whole, problem=fitted, blocks=())
                weights = self.solve(own, lam * fitted.equations.total_weight / total).weights
                rss += held.rss(weights[:, None])[0]
            scores[lam] = rss / sum(held.total_weight for _, held in folds)
            report(1)

        with progress("Choosing lambda") as report:
            for steps in range(MOST_STEPS if top > 0 else 1):
                score(top / STEP**steps, report)
                recent = list(scores.values())[-PATIENCE:]
                if steps > 2 * PATIENCE and min(recent) > 1.002 * min(scores.values()):
                    break
            best = min(scores, key=scores.__getitem__)
            for factor in (STEP**0.5, STEP**-0.5):
                score(best * factor, report)
        lams = sorted(scores)
        return np.array(lams), np.array([scores[lam] for lam in lams])

    def _minimum(
        self, constrained: ConstrainedProblem, lam: float, ridge: float, limits: Polyhedron
    ) -> Optimum:
        """The unknowns: steps from the prior, the limits' auxiliaries, a cap on each difference."""
        problem, count = constrained.problem, len(self.costs)
        pencil, width = problem.pencil, limits.rows.shape[1]
        unit = float(pencil.diagonals[0].sum() / pencil.support)
        objective = Objective(pencil, ridge)
        rows, caps = _widened(self.rows, width), sparse.eye_array(count)
        pull = np.pad(problem.rhs[:, 0] / self.spread, (0, width - pencil.size))
        program = QuadraticProgram(
            padded(objective.data + objective.penalty, width + count),
            np.append(-pull, lam * self.ratio / 2 * self.costs) / unit,
            sparse.block_array([[limits.rows, None], [rows, caps], [-rows, caps]], format="csr"),
            np.append(limits.lower, np.zeros(2 * count)),
            np.append(limits.upper, np.full(2 * count, np.inf)),
        )
        return solve_qp(program, constrained.backend)

    def _vanishing(self, optimum: Optimum) -> BoolArray:
        """A difference is zero where its cap holds it from both sides."""
        return np.asarray(optimum.tight[-2 * len(self.costs) :].reshape(2, -1).all(axis=0))


def _no_rows(size: int) -> ConstraintRows:
    return ConstraintRows(
        sparse.csr_array((0, size)), np.empty(0), np.empty(0), size, np.empty(0, np.int64)
    )


def _widened(rows: sparse.csr_array, width: int) -> sparse.csr_array:
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], width))


def differences(basis: Basis, order: int) -> tuple[sparse.csr_array, FloatArray]:
    """Return a row for each derivative of this order at each place, and that place's volume."""
    matrices, volumes = zip(*(_of_grid(term.grid, order) for term in basis.terms), strict=True)
    return sparse.csr_array(sparse.block_diag(matrices)), np.concatenate(volumes)


def _of_grid(grid: Grid, order: int) -> tuple[sparse.csr_array, FloatArray]:
    matrices, volumes = [], []
    for axes in combinations_with_replacement(range(grid.dims), order):
        along = [_along(knots, axes.count(i)) for i, knots in enumerate(grid.unit_knots)]
        factors, lengths = zip(*reversed(along), strict=True)  # the first axis runs fastest
        matrices.append(reduce(sparse.kron, factors))
        twice = len(set(axes)) == 2  # the Hessian holds each twist twice
        volumes.append(reduce(np.kron, lengths) * (1 + twice))
    return sparse.vstack(matrices, format="csr"), np.concatenate(volumes)


def _along(knots: FloatArray, times: int) -> tuple[sparse.csr_array, FloatArray]:
    matrix, places = sparse.eye_array(len(knots), format="csr"), knots
    lengths = np.convolve(np.diff(knots), [0.5, 0.5])
    for _ in range(times):
        lengths, places = np.diff(places), (places[1:] + places[:-1]) / 2
        matrix = sparse.csr_array((matrix[1:] - matrix[:-1]) * (1 / lengths[:, None]))
    return matrix, lengths

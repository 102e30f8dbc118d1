"""The lasso and the elastic net on a function's slopes or curvatures.

With d = w - prior, the finite differences D and their volumes v, one output's fit minimises

    |G w - y|_W^2 + lam ((1 - ratio) d'Qd + ratio spread sum over i of v[i] |(D w)[i]|)

The absolute values make many differences exactly 0. On slopes this is total variation, which gives
flat patches. On curvatures it is l1 trend filtering, which gives a few sharp kinks. `spread`, the
standard deviation of y, gives both parts the same units.

Each absolute value becomes an unknown t[i], with -t[i] <= (D w)[i] <= t[i]. That makes a quadratic
program, which the rows of any constraints simply join.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.constraints.active_set import ActiveSet
from mobydic.constraints.objective import STIFF_LAM, Objective, padded
from mobydic.constraints.rows import ConstraintRows
from mobydic.constraints.solving import (
    ROW_TOLERANCE,
    ConstrainedProblem,
    ConstrainedSolution,
    owners,
    require_consistent,
)
from mobydic.errors import ConvergenceError, TooLargeError
from mobydic.penalties.roughness import default_factors, is_mixed
from mobydic.progress import progress
from mobydic.simplicial import Basis, Grid
from mobydic.solvers import NormalEquations, Problem, solve
from mobydic.solvers.pencil import TINY_LAM
from mobydic.solvers.qp import Polyhedron, QuadraticProgram, solve_qp

MOST_DIFFERENCES = 200_000
"""Each adds an unknown and two rows to the program, and choosing lam solves dozens of programs."""
PENALTY_ALONE = 1e20
"""Times `Pencil.balance`: a lam at which H no longer counts outside Q's null space."""
MOST_PAST_LAM_MAX = 1e3
"""Where constraints force a bend, lam is capped at this times `lam_max`. More only costs digits."""

# The search for lam
LAM_STEP = 10**0.5
"""The factor between the lams that are tried: two in each decade."""
MOST_STEPS = 20
"""Ten decades below `lam_max`, the penalty no longer matters."""
PATIENCE, WORSE = 2, 1.002
"""The descent ends when this many scores in a row are above this times the best."""
LEAST_STEPS = 5
"""It never ends sooner, since `lam_max` is only a bound and the first fits may all be the same."""


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """The penalty for one output. Every lam here weighs against the sum of squared residuals."""

    rows: sparse.csr_array
    """D, of shape (differences, weights), with each row divided by its largest entry."""
    scales: FloatArray
    """Those largest entries."""
    costs: FloatArray
    """v * scales: what a unit of each |rows @ w| adds to the integral."""
    ratio: float
    """The share of the absolute values, above 0. At 1 this is the lasso."""
    spread: float = 1.0

    @classmethod
    def of(cls, basis: Basis, order: int, ratio: float) -> Self:
        """Penalise the integral over the unit box of the absolute derivatives of this order."""
        rows, volumes = differences(basis, order)
        if len(volumes) > MOST_DIFFERENCES:
            raise TooLargeError(
                f"l1_ratio needs an unknown for each of the grid's {len(volumes):,} differences, "
                f"and the limit is {MOST_DIFFERENCES:,}"
            )
        scales = abs(rows).max(axis=1).toarray().ravel() if len(volumes) else np.empty(0)
        return cls(sparse.csr_array(rows * (1 / scales[:, None])), scales, volumes * scales, ratio)

    def lam_max(self, problem: Problem) -> float:
        """Return a lam from which on every difference of the unconstrained fit is 0.

        The best fit in Q's null space leaves a residual r in the normal equations. It is optimal
        if 2 r = lam ratio spread D' diag(v) s for some subgradient s with every |s[i]| <= 1. Since
        Q = D' diag(v) D, one solution is s = 2 D Q^+ r / (lam ratio spread). Another may be
        smaller, so this is an upper bound on the least such lam.
        """
        pencil = problem.pencil
        huge = PENALTY_ALONE * pencil.balance
        solved = huge * solve(pencil, huge, pencil.deflate_rhs(problem.rhs)).weights[:, 0]  # Q^+ r
        largest = np.abs(self.scales * (self.rows @ solved)).max(initial=0.0)
        return float(2 * largest / (self.ratio * self.spread))

    def solve(self, constrained: ConstrainedProblem, lam: float) -> ConstrainedSolution:
        """Return the minimum at this lam, under the problem's constraints if it has any."""
        problem = constrained.problem
        if lam == 0 or not len(self.costs):  # there are no absolute values
            return constrained.solve(problem.solve(np.zeros(1)).weights[:, 0], 0.0)
        lam_max = self.lam_max(problem)
        if lam >= lam_max:  # the fit lies in the null space, unless the constraints move it
            infinite = float(problem.infinite_lam[0])
            found = constrained.solve(problem.solve(problem.infinite_lam).weights[:, 0], infinite)
            if found.active_set is None:
                # The dof must be that at an infinite lam, so record it, with no active row.
                no_rows = ActiveSet(Objective(problem.pencil, infinite), self.rows[:0])
                return found._replace(active_set=no_rows)
            lam = min(lam, MOST_PAST_LAM_MAX * max(lam_max, problem.pencil.balance))
        return self._solve_program(constrained, lam)

    def cross_validate(
        self, whole: ConstrainedProblem, folds: Sequence[tuple[Problem, NormalEquations]]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lams that were tried, in rising order, and their held-out mean squared errors.

        Each fold is a problem to fit and the sums of the rows that it leaves out. The folds are
        fitted without constraints. Lam falls from `lam_max` until the score has passed its
        minimum, and then half a step is tried on either side of the best.
        """
        total_weight = whole.problem.equations.total_weight
        held_out_weight = sum(held_out.total_weight for _, held_out in folds)

        def score(lam: float) -> float:
            rss = 0.0
            for training, held_out in folds:
                own_lam = lam * training.equations.total_weight / total_weight
                found = self.solve(replace(whole, problem=training, blocks=()), own_lam)
                rss += held_out.rss(found.weights[:, None])[0]
            return rss / held_out_weight

        lam_max = self.lam_max(whole.problem)
        scores: dict[float, float] = {}
        with progress("Choosing lambda") as report:
            for steps in range(MOST_STEPS if lam_max > 0 else 1):
                lam = lam_max / LAM_STEP**steps
                scores[lam] = score(lam)
                report(1)
                recent = list(scores.values())[-PATIENCE:]
                if steps >= LEAST_STEPS and min(recent) > WORSE * min(scores.values()):
                    break
            best = min(scores, key=scores.__getitem__)
            for lam in (best * LAM_STEP**0.5, best * LAM_STEP**-0.5):
                scores[lam] = score(lam)
                report(1)
        lams = sorted(scores)
        return np.array(lams), np.array([scores[lam] for lam in lams])

    def _solve_program(self, constrained: ConstrainedProblem, lam: float) -> ConstrainedSolution:
        problem, blocks = constrained.problem, constrained.blocks
        pencil, prior = problem.pencil, problem.prior[:, 0]
        # The lam of the squares. Even the lasso gets a tiny one, which makes its minimum unique.
        # At most `STIFF_LAM`, the objective's unknowns are the weights themselves.
        relative = float(np.clip(lam * (1 - self.ratio) / pencil.balance, TINY_LAM, STIFF_LAM))
        ridge_lam = relative * pencil.balance
        parts = [block.rows for block in blocks]
        limits = ConstraintRows.joined(parts) if parts else ConstraintRows.empty(pencil.size)
        start = np.append(prior, limits.with_auxiliaries(prior)[pencil.size :])
        try:
            steps = limits.region.around(start, self.spread)
            optimum = solve_qp(self._program(problem, lam, ridge_lam, steps), constrained.backend)
            point = start + self.spread * optimum.x[: len(start)]
            if blocks:
                tolerance = ROW_TOLERANCE * (constrained.spread or self.spread)
                point = limits.region.nearest(point, tolerance)
        except ConvergenceError:
            if blocks:
                require_consistent(blocks, prior, self.spread, constrained.basis)
            raise
        weights = point[: pencil.size] if blocks else pencil.break_ties(point)

        # A difference is 0 where both -t <= D w and D w <= t are active. For the dof, such
        # differences count as equalities, along with the active rows of the constraints.
        is_active, sides = np.split(optimum.tight, [len(limits.lower)])
        zero_differences = _with_columns(self.rows[sides.reshape(2, -1).all(axis=0)], len(start))
        equalities = sparse.vstack([limits.matrix[is_active], zero_differences], format="csr")
        return ConstrainedSolution(
            # The constraints hold by now, so this only clips the last bit.
            constrained.solve(weights, ridge_lam).weights,
            optimum.solver,
            ActiveSet(Objective(pencil, ridge_lam), equalities),
            owners(blocks, is_active) if blocks else (),
        )

    def _program(
        self, problem: Problem, lam: float, ridge_lam: float, limits: Polyhedron
    ) -> QuadraticProgram:
        """Return the program in the unknowns [d; the constraints' auxiliaries; t] / spread.

        Its rows are the constraints' `limits`, then t + D d >= 0, then t - D d >= 0.
        """
        pencil, count, width = problem.pencil, len(self.costs), limits.rows.shape[1]
        objective = Objective(pencil, ridge_lam)
        rows, identity = _with_columns(self.rows, width), sparse.eye_array(count)
        rhs = np.pad(problem.rhs[:, 0] / self.spread, (0, width - pencil.size))
        all_rows = [[limits.rows, None], [rows, identity], [-rows, identity]]
        return QuadraticProgram(
            hessian=padded(objective.data + objective.penalty, width + count),
            linear=np.append(-rhs, lam * self.ratio / 2 * self.costs) / objective.scale,
            rows=sparse.block_array(all_rows, format="csr"),
            lower=np.append(limits.lower, np.zeros(2 * count)),
            upper=np.append(limits.upper, np.full(2 * count, np.inf)),
        )


def differences(basis: Basis, order: int) -> tuple[sparse.csr_array, FloatArray]:
    """Return D and v, such that D' diag(v) D is the matrix of `quadratic.unit_free`.

    D has a row for each derivative of this order at each place in each term, and a column for
    each weight. v is the volume of the unit box that each row stands for.
    """
    parts = [_on_grid(t.grid, order, basis.categorical_axes(k)) for k, t in enumerate(basis.terms)]
    matrices, volumes = zip(*parts, strict=True)
    return sparse.csr_array(sparse.block_diag(matrices)), np.concatenate(volumes)


def _on_grid(
    grid: Grid, order: int, categorical: Sequence[int]
) -> tuple[sparse.csr_array, FloatArray]:
    """Each derivative is a Kronecker product of differences along the axes, as is its volume."""
    matrices, volumes = [sparse.csr_array((0, grid.size))], [np.empty(0)]
    for derivative, factor in sorted(default_factors(grid.shape, order, categorical).items()):
        on_axes = [
            (_on_levels if i in categorical else _on_axis)(knots, derivative.count(i))
            for i, knots in enumerate(grid.unit_knots)
        ]
        factors, lengths = zip(*reversed(on_axes), strict=True)  # the first axis runs fastest
        matrices.append(reduce(sparse.kron, factors))
        count = 2 if is_mixed(derivative) else 1  # of its entries in the Hessian
        volumes.append(count * factor * reduce(np.kron, lengths))
    return sparse.vstack(matrices, format="csr"), np.concatenate(volumes)


def _on_axis(knots: FloatArray, order: int) -> tuple[sparse.csr_array, FloatArray]:
    """Return the differences of this order, as (knots - order, knots), and the length of each."""
    matrix, places = sparse.eye_array(len(knots), format="csr"), knots
    lengths = np.convolve(np.diff(knots), [0.5, 0.5])
    for _ in range(order):
        lengths, places = np.diff(places), (places[1:] + places[:-1]) / 2
        matrix = sparse.csr_array((matrix[1:] - matrix[:-1]) * (1 / lengths[:, None]))
    return matrix, lengths


def _on_levels(knots: FloatArray, order: int) -> tuple[sparse.csr_array, FloatArray]:
    """Return each level's value (order 0) or its deviation from their mean, and its weight."""
    count = len(knots)
    return sparse.csr_array(np.eye(count) - order / count), np.full(count, 1 / count)


def _with_columns(rows: sparse.csr_array, count: int) -> sparse.csr_array:
    """Add columns of zeros, up to this count."""
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], count))

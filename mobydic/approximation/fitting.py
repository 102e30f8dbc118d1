"""Fit one grid to samples of the function, and check the result at fresh points."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mobydic.approximation.checking import Check, check
from mobydic.approximation.result import Approximation, as_minimax
from mobydic.approximation.sampling import Sampled, Target, worst_of_each
from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import ConvergenceError
from mobydic.regression.constraints import Constraint
from mobydic.regression.constraints.enforcing import TOLERANCE
from mobydic.regression.constraints.rows import Rows
from mobydic.regression.fit import fit
from mobydic.regression.results.result import Fit
from mobydic.simplicial import Grid, PWASFunction
from mobydic.solvers.qp import Backend, Polyhedron, QuadraticProgram, solve_qp
from mobydic.solvers.qp.backends import bundled

CHARGE = 1e4  # on the squared largest error, against the mean squared step
EXACT = 1e-11  # an error this small, against the values, is rounding
CLOSE = 1e-4  # of the start's largest error
MOST_ROUNDS = 60


@dataclass(frozen=True, eq=False)
class Fitter:
    """Everything about an approximation but its grid. The constraints are resolved."""

    target: Target
    minimax: bool
    constraints: Sequence[Constraint]
    backend: Backend | None

    def fit(self, grid: Grid, sampled: Sampled) -> Fit:
        """Fit the samples. The least slopes decide the weights that they leave open."""
        points, values, volumes = sampled
        found = fit(
            points,
            values if self.target.shape else values[:, 0],
            grid=grid,
            order=1,
            lam=0,
            weights=volumes,
            constraints=self.constraints,
            solver=self.backend,
        )
        if not self.minimax:
            return found
        weights = minimax_weights(found.function, sampled, self.constraints, self.backend)
        residuals = values - PWASFunction(found.function.basis, weights)(points)
        return as_minimax(found, weights, volumes @ residuals**2)

    def approximation(self, grid: Grid, sampled: Sampled) -> Approximation:
        """Fit the samples, and measure the errors at fresh points."""
        found = self.fit(grid, sampled)
        return Approximation.of(found, self.check(found.function))

    def check(self, function: PWASFunction, seed: int = 0) -> Check:
        """Search for the function's largest errors."""

        def errors(points: FloatArray) -> FloatArray:
            return np.abs(self.target(points) - function(points).reshape(len(points), -1))

        return check(errors, function.basis.terms[0].grid, seed)


def minimax_weights(
    start: PWASFunction,
    sampled: Sampled,
    constraints: Sequence[Constraint],
    backend: Backend | None,
) -> FloatArray:
    """Move a least-squares fit that keeps the resolved constraints to a minimax one that does.

    Many weights have the same largest error. These are the nearest to the start, so the fit stays
    good away from its worst place.
    """
    basis = start.basis
    matrix = basis.matrix(sampled.points)
    weights = start.weights.reshape(basis.size, -1).copy()
    for k, values in enumerate(sampled.values.T):
        residuals = values - matrix @ weights[:, k]
        unit = float(np.abs(residuals).max())
        if unit <= EXACT * np.abs(values).max():
            continue
        own = [each for each in constraints if each.output in (None, k)]
        region, point = _region([rows for each in own for rows in each.rows(basis)], weights[:, k])
        step = _best_step(matrix, residuals / unit, region.around(point, unit), backend)
        point = region.nearest(point + unit * step, TOLERANCE * (np.ptp(values) or unit))
        weights[:, k] = region.clipped(point)[: basis.size]
    return weights


def _region(blocks: Sequence[Rows], weights: FloatArray) -> tuple[Polyhedron, FloatArray]:
    """Return the constraints' rows, and the weights with any auxiliaries that those need."""
    if not blocks:
        return Polyhedron(sparse.csr_array((0, len(weights))), np.empty(0), np.empty(0)), weights
    rows = Rows.joined(blocks)
    return Polyhedron(rows.matrix, rows.lower, rows.upper), rows.completed(weights)


def _best_step(
    matrix: sparse.csr_array,
    residuals: FloatArray,
    allowed: Polyhedron,
    backend: Backend | None,
) -> FloatArray:
    """Minimise the mean squared step plus CHARGE t^2, where |residuals - matrix @ step| <= t.

    Few samples ever bind, so each round adds only each cell's worst on either side.
    """
    size, unknowns = matrix.shape[1], allowed.rows.shape[1]
    objective = sparse.diags_array(
        np.append(np.arange(unknowns) < size, CHARGE * size), format="csr"
    )
    cells = matrix.indices[matrix.indptr[:-1]].astype(np.int64)

    def solve(held: IntArray, signs: FloatArray) -> FloatArray:
        signed = sparse.csr_array(matrix[held] * signs[:, None])
        signed.resize(len(held), unknowns)
        rows = sparse.block_array(
            [[allowed.rows, None], [signed, np.ones((len(held), 1))]], format="csr"
        )
        lower = np.append(allowed.lower, signs * residuals[held])
        upper = np.append(allowed.upper, np.full(len(held), np.inf))
        program = QuadraticProgram(objective, np.zeros(unknowns + 1), rows, lower, upper)
        if backend is None:  # t is in every row, which leaves no band for the native solver
            with suppress(ConvergenceError):
                return solve_qp(program, bundled("piqp")).x
        return solve_qp(program, backend).x

    held, signs, errors, bound = np.empty(0, np.int64), np.empty(0), residuals, 0.5
    for _ in range(MOST_ROUNDS):
        broken = np.flatnonzero(np.abs(errors) > bound + CLOSE)
        sides = 2 * cells[broken] + (errors[broken] > 0)
        worst = broken[worst_of_each(sides, np.abs(errors[broken]))]
        held, signs = np.append(held, worst), np.append(signs, np.sign(errors[worst]))
        step = solve(held, signs)[:-1]
        errors = residuals - matrix @ step[:size]
        bound = float((signs * errors[held]).max(initial=0.0))
        if np.abs(errors).max() <= bound + CLOSE:
            return step
    raise ConvergenceError(f"The minimax fit has not settled after {MOST_ROUNDS} rounds")

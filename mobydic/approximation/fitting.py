"""Fit one grid to samples of the function, by least squares or by minimax."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from mobydic.approximation.error_search import MeasuredErrors, measure_errors
from mobydic.approximation.result import Approximation, as_minimax
from mobydic.approximation.sampling import Sampled, Target, argmax_by_group
from mobydic.arguments import FloatArray, IntArray
from mobydic.constraints import Constraint
from mobydic.constraints.rows import ConstraintRows
from mobydic.constraints.solving import ROW_TOLERANCE
from mobydic.errors import ConvergenceError, TooLargeError
from mobydic.regression.fit import fit
from mobydic.regression.result import Fit
from mobydic.simplicial import Grid, PWASFunction
from mobydic.solvers import cost
from mobydic.solvers.qp import Backend, Polyhedron, QuadraticProgram, solve_qp
from mobydic.solvers.qp.backends import bundled

# The weight of the squared largest error against the mean squared step. It is large, so that the
# step only decides between tables whose largest errors are all but equal.
ERROR_WEIGHT = 1e4
EXACT = 1e-11  # an error this small, relative to the values, is rounding and needs no refit
EXCHANGE_TOLERANCE = 1e-4  # by which a sample may pass the bound, relative to the first error
MINIMAX_WORK = 300  # banded factorisations that take about as long as all the programs of a fit
MOST_ROUNDS = 60  # of the exchange method, after which it counts as failed


@dataclass(frozen=True, eq=False)
class Fitter:
    """Fits the target on any grid. The constraints refer to inputs and outputs by index."""

    target: Target
    minimax: bool
    constraints: Sequence[Constraint]
    backend: Backend | None
    interpolation: str = "simplicial"

    def fit(self, grid: Grid, sampled: Sampled) -> Fit:
        """Fit the samples, each weighted by its volume, with no penalty.

        Where the samples leave weights undetermined, the table with the least slopes is taken.
        """
        if self.minimax:
            _require_affordable_minimax(grid)
        points, values, volumes = sampled
        found = fit(
            points,
            values if self.target.shape else values[:, 0],
            grid=grid,
            interpolation=self.interpolation,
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
        return Approximation.of(found, self.measure(found.function))

    def measure(self, function: PWASFunction, seed: int = 0) -> MeasuredErrors:
        """Search for a table's largest errors against the target."""
        return measure_errors(partial(self.errors, function), function.basis.terms[0].grid, seed)

    def errors(self, function: PWASFunction, points: FloatArray) -> FloatArray:
        """Return a table's absolute errors against the target, as points x outputs."""
        return np.abs(self.target(points) - function(points).reshape(len(points), -1))


def minimax_weights(
    start: PWASFunction,
    sampled: Sampled,
    constraints: Sequence[Constraint],
    backend: Backend | None,
) -> FloatArray:
    """Return the weights (vertices x outputs) with the least largest error at the samples.

    `start` is the least-squares fit, and both it and the result keep the constraints. Many weights
    have the same largest error. These are the nearest to the start, so the fit stays good away
    from its worst place.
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
        point = region.nearest(point + unit * step, ROW_TOLERANCE * (np.ptp(values) or unit))
        weights[:, k] = region.clipped(point)[: basis.size]
    return weights


def _require_affordable_minimax(grid: Grid) -> None:
    """Refuse a grid whose programs would take over an hour. Their band is its cross-section."""
    factoring = grid.size * (grid.size / max(grid.shape)) ** 2
    if (hours := MINIMAX_WORK * factoring / cost.HOUR) > 1:
        raise TooLargeError(
            f"A minimax fit of {grid.size:,} weights on this grid would take about {hours:.1f} "
            'hours, and the limit is one. Use loss="squared", or fewer intervals'
        )


def _region(blocks: Sequence[ConstraintRows], weights: FloatArray) -> tuple[Polyhedron, FloatArray]:
    """Return the constraints as a polyhedron, and the point in it that these weights stand for.

    Some constraints bring auxiliary unknowns, which follow the weights in that point.
    """
    if not blocks:
        return Polyhedron(sparse.csr_array((0, len(weights))), np.empty(0), np.empty(0)), weights
    rows = ConstraintRows.joined(blocks)
    return Polyhedron(rows.matrix, rows.lower, rows.upper), rows.with_auxiliaries(weights)


def _best_step(
    matrix: sparse.csr_array,
    residuals: FloatArray,
    allowed: Polyhedron,
    backend: Backend | None,
) -> FloatArray:
    """Solve the discrete Chebyshev problem for a step s in `allowed`, by an exchange method:

        minimise  mean(s^2) + ERROR_WEIGHT t^2   subject to  |residuals - matrix @ s| <= t

    `matrix` is samples x weights. Few of its rows ever bind, so the quadratic program holds only
    the active ones. Each round adds each cell's worst sample of either sign, until none passes t.
    """
    size, unknowns = matrix.shape[1], allowed.rows.shape[1]
    objective = sparse.diags_array(
        np.append(np.arange(unknowns) < size, ERROR_WEIGHT * size), format="csr"
    )
    cells = matrix.indices[matrix.indptr[:-1]].astype(np.int64)  # each sample's first vertex

    def solve(active: IntArray, signs: FloatArray) -> FloatArray:
        signed = matrix[active]
        signed.data *= signs.repeat(np.diff(signed.indptr))
        signed.resize(len(active), unknowns)
        # With all blocks in one format, SciPy joins them without converting any.
        on_t = sparse.csr_array(np.repeat([[0.0], [1.0]], [len(allowed.lower), len(active)], 0))
        rows = sparse.hstack([sparse.vstack([allowed.rows, signed]), on_t], format="csr")
        lower = np.append(allowed.lower, signs * residuals[active])
        upper = np.append(allowed.upper, np.full(len(active), np.inf))
        program = QuadraticProgram(objective, np.zeros(unknowns + 1), rows, lower, upper)
        if backend is None:  # t is in every row, which leaves no band for the native solver
            with suppress(ConvergenceError):
                return solve_qp(program, bundled("piqp")).x
        return solve_qp(program, backend).x

    # The residuals reach 1, and the first round takes those above half of that.
    active, signs, errors, bound = np.empty(0, np.int64), np.empty(0), residuals, 0.5
    for _ in range(MOST_ROUNDS):
        broken = np.flatnonzero(np.abs(errors) > bound + EXCHANGE_TOLERANCE)
        sides = 2 * cells[broken] + (errors[broken] > 0)
        worst = broken[argmax_by_group(sides, np.abs(errors[broken]))]
        active, signs = np.append(active, worst), np.append(signs, np.sign(errors[worst]))
        step = solve(active, signs)[:-1]
        errors = residuals - matrix @ step[:size]
        bound = float((signs * errors[active]).max(initial=0.0))
        if np.abs(errors).max() <= bound + EXCHANGE_TOLERANCE:
            return step
    raise ConvergenceError(f"The minimax fit has not settled after {MOST_ROUNDS} rounds")

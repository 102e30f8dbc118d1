"""Fit a table to an MPC law on a given grid, by constrained least squares.

minimise    mean |table - law|^2 over the feasible set
            + the same near the equilibria, and at them
            + VIOLATION_WEIGHT * mean violation^2 of the limits on the next state
subject to  the limits on the inputs, at every vertex
            table = law at a regulator's equilibrium
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from mobydic.approximation.sampling import Sampled
from mobydic.arguments import FloatArray
from mobydic.control.mpc.closed_loop import exact_equilibria, samples_around, settling_error
from mobydic.control.mpc.matrices import with_one
from mobydic.control.mpc.problem import MPC
from mobydic.errors import ConvergenceError
from mobydic.penalties.quadratic import unit_free
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.solvers import Pencil
from mobydic.solvers.qp import Backend, Polyhedron, QuadraticProgram, solve_qp

# Weights in the objective, relative to the mean squared error.
VIOLATION_WEIGHT = 1e4  # of the mean squared violation of the softened limits
EQUILIBRIUM_WEIGHTS = (3.0, 10.0, 30.0, 300.0, 1e4, 1e6)  # of the error at equilibria, in turn
SLOPE_WEIGHT = 1e-6  # of the slopes: just enough to decide the weights that no sample touches

NO_WORSE = 1.02  # the factor by which a higher equilibrium weight may raise the settling error
NEARBY_POINTS = 2**13  # sampled around the equilibria
MARGIN = 1e-6  # of an input's size: this far inside its limits, rounding in float stays inside
TOLERANCE = 1e-12  # rounding, on the scale of the scaled inputs or of the domain

MOST_NEWTON_STEPS = 200
STEP_TOLERANCE = 1e-5  # Newton's method stops at a step this small, for weights of order 1
STEP_LENGTHS = 0.5 ** np.arange(20)  # of its backtracking line search


class MoveLimits(NamedTuple):
    """on_input @ u + on_point @ [x; p; d; r; 1] <= 0."""

    on_input: FloatArray
    """Limits x inputs."""
    on_point: FloatArray
    """Limits x (entries of a point + 1)."""

    def excess(self, points: FloatArray, inputs: FloatArray) -> FloatArray:
        """Return by how much the inputs break each row, as points x rows."""
        return inputs @ self.on_input.T + with_one(points) @ self.on_point.T

    def rescaled(self, centre: FloatArray, unit: FloatArray) -> "MoveLimits":
        """Return them as rows of unit length on (u - centre) / unit."""
        on_input, on_point = self.on_input * unit, self.on_point.copy()
        on_point[:, -1] += self.on_input @ centre
        lengths = np.linalg.norm(on_input, axis=1, keepdims=True)
        return MoveLimits(on_input / lengths, on_point / lengths)


def first_move_limits(mpc: MPC) -> tuple[MoveLimits, MoveLimits]:
    """Return the limits of steps 0 and 1 that depend on no unknown but the first move.

    Only those can be imposed on a table. The first result holds the limits on the inputs alone.
    The second holds those that depend on the point too, such as a limit on the next state.
    """
    qp = mpc.program
    first, later = np.hsplit(qp.on_z, [mpc.sizes["u"]])
    on_input, on_point = np.vstack([first, -first]), np.vstack([qp.on_point, -qp.on_point])
    on_point[:, -1] -= np.append(qp.upper, -qp.lower)
    decided = first.any(axis=1) & ~later.any(axis=1) & (qp.steps <= 1)
    kept = np.tile(decided, 2) & np.isfinite(on_point[:, -1])
    mixed = on_point[:, :-1].any(axis=1)  # the row depends on the point too
    alone, others = (MoveLimits(on_input[at], on_point[at]) for at in (kept & ~mixed, kept & mixed))
    return alone, others


@dataclass(frozen=True, eq=False)
class SoftLimitProblem:
    """Least squares for the weights W (vertices x inputs), under hard rows and soft limits.

    The soft limits add the penalty |max(matrix @ W @ factors' - room, 0)|^2.
    """

    matrix: sparse.csr_array
    """The basis at the samples: samples x vertices."""
    factors: FloatArray
    """The soft limits' coefficients on the inputs: limits x inputs."""
    room: FloatArray
    """The upper bound of each soft limit at each sample: samples x limits."""
    hard: Polyhedron
    """The hard rows, on the columns of W one after another."""
    backend: Backend | None

    def solve(
        self, gram: sparse.csr_array, moment: FloatArray, start: FloatArray | None = None
    ) -> FloatArray:
        """Minimise trace(W' gram W - 2 moment' W) plus the penalty, from a feasible `start`.

        The objective is piecewise quadratic, so this is a semismooth Newton method with a
        backtracking line search. It ends when a full step leaves the same limits broken.
        """

        def cost(W: FloatArray) -> float:
            return float(np.sum(W * (gram @ W - 2 * moment)) + np.sum(self._excess(W) ** 2))

        W = (
            self._newton_target(gram, moment, np.zeros(self.room.shape, bool))
            if start is None
            else start
        )
        for _ in range(MOST_NEWTON_STEPS):
            broken = self._excess(W) > 0
            step = self._newton_target(gram, moment, broken) - W
            if (
                np.abs(step).max() <= STEP_TOLERANCE
                or ((self._excess(W + step) > 0) == broken).all()
            ):
                return W + step
            now = cost(W)
            length = next((t for t in STEP_LENGTHS if cost(W + t * step) < now), None)
            if length is None:  # the step is only the QP solver's rounding
                return W
            W = W + length * step
        raise ConvergenceError(
            f"The fit to the law has not settled after {MOST_NEWTON_STEPS} steps"
        )

    def _excess(self, W: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(self.matrix @ W @ self.factors.T - self.room, 0.0))

    def _newton_target(
        self, gram: sparse.csr_array, moment: FloatArray, broken: np.ndarray
    ) -> FloatArray:
        """Minimise the quadratic that penalises the `broken` entries (samples x limits)."""
        hessian = sparse.kron(np.eye(moment.shape[1]), gram, format="csr")
        for factors, room, is_broken in zip(self.factors, self.room.T, broken.T, strict=True):
            rows = self.matrix[np.flatnonzero(is_broken)]
            hessian += sparse.kron(np.outer(factors, factors), rows.T @ rows, format="csr")
            moment = moment + np.outer(rows.T @ room[is_broken], factors)
        if not len(self.hard.lower):
            return np.asarray(spsolve(hessian, moment.ravel("F"))).reshape(moment.shape, order="F")
        scale = len(moment)  # the Hessian of a mean is about 1 / vertices, and solvers expect 1
        program = QuadraticProgram(
            sparse.csr_array(scale * hessian), -scale * moment.ravel(order="F"), *self.hard
        )
        return solve_qp(program, self.backend).x.reshape(moment.shape, order="F")


@dataclass(frozen=True, eq=False)
class LawFit:
    """The fit of one grid to samples of the law.

    The solvers work on the inputs scaled as (u - centre) / unit, which run from -1 to 1.
    """

    mpc: MPC
    grid: Grid
    sampled: Sampled
    backend: Backend | None

    def table(self) -> PWASFunction:
        """Return the fitted table.

        With p, d or r, the equilibria form a line or a surface that cuts across cells. The table
        may be able to match the law there only by losing its feedback gain. So the weight of the
        equilibria is raised only while simulated runs settle no worse.
        """
        gram, moment = self._sums(self.sampled)
        slopes = unit_free(self._basis, order=1)
        gram += SLOPE_WEIGHT * Pencil(gram, slopes).balance * slopes.matrix
        if not len(self.resting.points):
            return self._function(self._problem.solve(gram, moment))
        # The loop spends its time near the equilibria, so the law there counts as much again.
        nearby = samples_around(self.mpc, self.grid, self.resting.points, NEARBY_POINTS)
        if len(nearby.points):
            near_gram, near_moment = self._sums(nearby)
            gram, moment = gram + near_gram, moment + near_moment
        if self.is_regulator:
            return self._function(self._problem.solve(gram, moment))

        rest_gram, rest_moment = self._sums(self.resting)
        W, least = None, np.inf
        for weight in EQUILIBRIUM_WEIGHTS:
            W = self._problem.solve(gram + weight * rest_gram, moment + weight * rest_moment, W)
            table = self._function(W)
            error = settling_error(self.mpc, table, self.resting.points)
            if error > NO_WORSE * least + TOLERANCE:
                break
            best, least = table, min(least, error)
        return best

    @cached_property
    def resting(self) -> Sampled:
        """The exact loop's equilibria in the domain."""
        return self._law_at(exact_equilibria(self.mpc, self.grid.domain))

    @property
    def is_regulator(self) -> bool:
        """Whether the law depends on the state alone."""
        return self.grid.dims == self.mpc.sizes["x"]

    def _law_at(self, points: FloatArray) -> Sampled:
        """Sample the law at those of the points that lie in the domain."""
        inside = points[~self._basis.beyond(points).any(axis=1)]
        return Sampled.of(inside, self.mpc(inside), 1.0)

    def _function(self, W: FloatArray) -> PWASFunction:
        """Return the table for scaled weights, with the solver's error in the hard rows removed."""
        x = self._hard.clipped(self._hard.nearest(W.ravel(order="F"), TOLERANCE))
        return PWASFunction(self._basis, self._centre + self._unit * x.reshape(W.shape, order="F"))

    def _sums(self, sampled: Sampled) -> tuple[sparse.csr_array, FloatArray]:
        """Return the Gram matrix and the moments of the mean squared error."""
        scaled = sampled._replace(values=(sampled.values - self._centre) / self._unit)
        sums = scaled.for_regression().normal_equations(self._basis)
        moment = sums.moment_about(np.zeros_like(sums.moment))
        return sums.gram / sums.total_weight, moment / sums.total_weight

    @cached_property
    def _problem(self) -> SoftLimitProblem:
        """The soft limits, each divided by how far its quantity can vary over the domain."""
        (on_input, on_point), (points, _, volumes) = self._limits[1], self.sampled
        ranges = 1 + np.abs(on_point[:, :-1]) @ np.ptp(self.grid.domain, axis=0) / 2
        roots = np.sqrt(VIOLATION_WEIGHT * volumes / volumes.sum())[:, None]
        matrix = sparse.csr_array(self._basis.matrix(points) * roots)
        room = -roots * (with_one(points) @ on_point.T) / ranges
        return SoftLimitProblem(matrix, on_input / ranges[:, None], room, self._hard, self.backend)

    @cached_property
    def _hard(self) -> Polyhedron:
        """The hard rows of the fit.

        A regulator equals the law at its equilibrium and, if the limits allow, at its reference.
        """
        if not self.is_regulator:
            return self._hard_rows(np.empty((0, self.grid.dims)))
        rest, reference = self.resting.points, self._law_at(self.mpc.reference[None]).points
        same = np.abs(rest - reference[:, None]) <= MARGIN * np.ptp(self.grid.domain, axis=0)
        if not same.all(axis=2).any():
            both = self._hard_rows(np.vstack([rest, reference]))
            if not len(both.lower) or both.any_point() is not None:
                return both
        return self._hard_rows(rest)

    def _hard_rows(self, points: FloatArray) -> Polyhedron:
        """Return rows that keep the input limits, and make the table equal the law at the points.

        A value is a convex combination of vertices, so limits that hold at those hold everywhere.
        """
        allowed, size = self._allowed_inputs, self.grid.size
        scaled = (self.mpc(points) - self._centre) / self._unit
        values = np.ravel([allowed.nearest(inputs, TOLERANCE / 10) for inputs in scaled], order="F")
        rows = [
            sparse.kron(allowed.rows, sparse.eye_array(size), format="csr"),
            sparse.kron(np.eye(len(self._unit)), self._basis.matrix(points), format="csr"),
        ]
        lower, upper = (np.append(np.repeat(side, size), values) for side in allowed[1:])
        return Polyhedron(sparse.csr_array(sparse.vstack(rows)), lower, upper)

    @cached_property
    def _allowed_inputs(self) -> Polyhedron:
        """The limits on the inputs, with a margin unless that leaves nothing."""
        on_input, on_point = self._limits[0]
        margins = MARGIN * np.abs(on_input) @ (1 + np.abs(self._centre) / self._unit)
        whole = Polyhedron(
            sparse.csr_array(on_input), np.full(len(margins), -np.inf), -on_point[:, -1]
        )
        inner = whole._replace(upper=whole.upper - margins)
        return (
            inner if inner.contains(0 * self._unit, 0.0) or inner.any_point() is not None else whole
        )

    @cached_property
    def _limits(self) -> list[MoveLimits]:
        return [each.rescaled(self._centre, self._unit) for each in first_move_limits(self.mpc)]

    @cached_property
    def _basis(self) -> Basis:
        return Basis.of(self.grid)

    @cached_property
    def _centre(self) -> FloatArray:
        return np.asarray(self.sampled.values.min(axis=0) + self.sampled.values.max(axis=0)) / 2

    @cached_property
    def _unit(self) -> FloatArray:
        """Half the range of each input. For a constant input it is its size, or else 1."""
        spread, size = np.ptp(self.sampled.values, axis=0) / 2, np.abs(self._centre)
        return np.where(spread > MARGIN * size, spread, np.where(size, size, 1.0))

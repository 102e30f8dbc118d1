"""The hard limits of an MPC problem that its first move alone decides, and so a table can keep."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from mobydic.approximation.sampling import Sampled
from mobydic.arguments import FloatArray
from mobydic.control.mpc.closed_loop import around, resting_points, settling_error
from mobydic.control.mpc.matrices import with_one
from mobydic.control.mpc.problem import MPC
from mobydic.errors import ConvergenceError
from mobydic.regression.penalties.quadratic import unit_free
from mobydic.regression.sums.assembly import normal_equations
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.solvers import Pencil
from mobydic.solvers.qp import Backend, Polyhedron, QuadraticProgram, solve_qp

MOST_STEPS = 200
SETTLED = 1e-5  # of a weight, where those are of order 1
STEP_LENGTHS = 0.5 ** np.arange(20)

CHARGE = 1e4  # on the mean squared violation, against the mean squared error
PULLS = (3.0, 10.0, 30.0, 300.0, 1e4, 1e6)  # the same for the error at the equilibria
FAINT_SLOPES = 1e-6  # against the samples: enough to decide the weights that they leave open
NO_WORSE = 1.02
NEARBY_POINTS = 2**13
MARGIN = 1e-6  # of an input's size: this far inside its limits, rounding in float stays inside
TOLERANCE = 1e-12


class MoveLimits(NamedTuple):
    """on_input @ u + on_point @ [x; p; d; r; 1] <= 0."""

    on_input: FloatArray
    on_point: FloatArray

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
    """Return the limits on the inputs alone, and the others of steps 0 and 1."""
    qp = mpc.program
    first, later = np.hsplit(qp.on_z, [mpc.sizes["u"]])
    on_input, on_point = np.vstack([first, -first]), np.vstack([qp.on_point, -qp.on_point])
    on_point[:, -1] -= np.append(qp.upper, -qp.lower)
    decided = first.any(axis=1) & ~later.any(axis=1) & (qp.steps <= 1)
    kept = np.tile(decided, 2) & np.isfinite(on_point[:, -1])
    mixed = on_point[:, :-1].any(axis=1)
    alone, others = (MoveLimits(on_input[at], on_point[at]) for at in (kept & ~mixed, kept & mixed))
    return alone, others


@dataclass(frozen=True, eq=False)
class Softened:
    """The charge is the sum of the squares of max(matrix @ W @ factors.T - room, 0).

    W has a row a vertex and a column an input. The unknowns are W, column after column.
    """

    matrix: sparse.csr_array
    factors: FloatArray
    room: FloatArray
    hard: Polyhedron
    backend: Backend | None

    def solve(
        self, gram: sparse.csr_array, moment: FloatArray, start: FloatArray | None = None
    ) -> FloatArray:
        """Minimise trace(W' gram W - 2 moment' W) plus the charge, from a W that keeps the rows.

        This is Newton's method: each step takes the limits that are now broken as targets.
        """

        def cost(W: FloatArray) -> float:
            return float(np.sum(W * (gram @ W - 2 * moment)) + np.sum(self._excess(W) ** 2))

        W = self._aimed(gram, moment, np.zeros(self.room.shape, bool)) if start is None else start
        for _ in range(MOST_STEPS):
            broken = self._excess(W) > 0
            step = self._aimed(gram, moment, broken) - W
            if np.abs(step).max() <= SETTLED or ((self._excess(W + step) > 0) == broken).all():
                return W + step
            now = cost(W)
            length = next((t for t in STEP_LENGTHS if cost(W + t * step) < now), None)
            if length is None:  # the step is only the QP solver's rounding
                return W
            W = W + length * step
        raise ConvergenceError(f"The fit to the law has not settled after {MOST_STEPS} steps")

    def _excess(self, W: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(self.matrix @ W @ self.factors.T - self.room, 0.0))

    def _aimed(self, gram: sparse.csr_array, moment: FloatArray, broken: np.ndarray) -> FloatArray:
        """Solve the quadratic program in which these samples are charged, on either side."""
        hessian = sparse.kron(np.eye(moment.shape[1]), gram, format="csr")
        for factors, room, charged in zip(self.factors, self.room.T, broken.T, strict=True):
            rows = self.matrix[np.flatnonzero(charged)]
            hessian += sparse.kron(np.outer(factors, factors), rows.T @ rows, format="csr")
            moment = moment + np.outer(rows.T @ room[charged], factors)
        if not len(self.hard.lower):
            return np.asarray(spsolve(hessian, moment.ravel("F"))).reshape(moment.shape, order="F")
        scale = len(moment)  # the mean squared error gives each weight about its inverse
        program = QuadraticProgram(
            sparse.csr_array(scale * hessian), -scale * moment.ravel(order="F"), *self.hard
        )
        return solve_qp(program, self.backend).x.reshape(moment.shape, order="F")


@dataclass(frozen=True, eq=False)
class LawFit:
    """The inputs are scaled here, so that the law's values run from -1 to 1."""

    mpc: MPC
    grid: Grid
    sampled: Sampled
    backend: Backend | None

    def table(self) -> PWASFunction:
        """Return the table whose loop settles best.

        A grid that cuts across a whole line of equilibria may match the law there only by losing
        its gain. So the pull towards them grows only while simulation shows that it does no harm.
        """
        gram, moment = self._sums(self.sampled)
        slopes = unit_free(self._basis, order=1)
        gram += FAINT_SLOPES * Pencil(gram, slopes).balance * slopes.matrix
        if not len(self.resting.points):
            return self._function(self._softened.solve(gram, moment))
        # The loop spends its time near the equilibria, so the law there counts as much again.
        nearby = around(self.mpc, self.grid, self.resting.points, NEARBY_POINTS)
        if len(nearby.points):
            near_gram, near_moment = self._sums(nearby)
            gram, moment = gram + near_gram, moment + near_moment
        if self.is_regulator:
            return self._function(self._softened.solve(gram, moment))

        rest_gram, rest_moment = self._sums(self.resting)
        W, least = None, np.inf
        for pull in PULLS:
            W = self._softened.solve(gram + pull * rest_gram, moment + pull * rest_moment, W)
            table = self._function(W)
            error = settling_error(self.mpc, table, self.resting.points)
            if error > NO_WORSE * least + TOLERANCE:
                break
            best, least = table, min(least, error)
        return best

    @cached_property
    def resting(self) -> Sampled:
        """The exact loop's equilibria in the domain."""
        return self._at(resting_points(self.mpc, self.grid.domain))

    @property
    def is_regulator(self) -> bool:
        """Whether the law depends on the state alone."""
        return self.grid.dims == self.mpc.sizes["x"]

    def _at(self, points: FloatArray) -> Sampled:
        inside = points[~self._basis.beyond(points).any(axis=1)]
        return Sampled.of(inside, self.mpc(inside), 1.0)

    def _function(self, W: FloatArray) -> PWASFunction:
        x = self._hard.clipped(self._hard.nearest(W.ravel(order="F"), TOLERANCE))
        return PWASFunction(self._basis, self._centre + self._unit * x.reshape(W.shape, order="F"))

    def _sums(self, sampled: Sampled) -> tuple[sparse.csr_array, FloatArray]:
        """Return the Gram matrix and the moments of the mean squared error."""
        scaled = sampled._replace(values=(sampled.values - self._centre) / self._unit)
        sums = normal_equations(self._basis, scaled.for_regression())
        moment = sums.moment_about(np.zeros_like(sums.moment))
        return sums.gram / sums.total_weight, moment / sums.total_weight

    @cached_property
    def _softened(self) -> Softened:
        """Each violation is measured against how far its quantity can swing over the domain."""
        (on_input, on_point), (points, _, volumes) = self._limits[1], self.sampled
        swings = 1 + np.abs(on_point[:, :-1]) @ np.ptp(self.grid.domain, axis=0) / 2
        roots = np.sqrt(CHARGE * volumes / volumes.sum())[:, None]
        matrix = sparse.csr_array(self._basis.matrix(points) * roots)
        room = -roots * (with_one(points) @ on_point.T) / swings
        return Softened(matrix, on_input / swings[:, None], room, self._hard, self.backend)

    @cached_property
    def _hard(self) -> Polyhedron:
        """A regulator is pinned at its equilibrium and, if the limits allow, at its reference."""
        if not self.is_regulator:
            return self._pinned(np.empty((0, self.grid.dims)))
        rest, reference = self.resting.points, self._at(self.mpc.reference[None]).points
        same = np.abs(rest - reference[:, None]) <= MARGIN * np.ptp(self.grid.domain, axis=0)
        if not same.all(axis=2).any():
            both = self._pinned(np.vstack([rest, reference]))
            if not len(both.lower) or both.any_point() is not None:
                return both
        return self._pinned(rest)

    def _pinned(self, points: FloatArray) -> Polyhedron:
        """Inputs within limits at every vertex are within them everywhere."""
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
        spread, size = np.ptp(self.sampled.values, axis=0) / 2, np.abs(self._centre)
        return np.where(spread > MARGIN * size, spread, np.where(size, size, 1.0))

"""A small quadratic program that depends on a point, solved at many points with DAQP."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.control.mpc.matrices import with_one
from mobydic.errors import ConvergenceError

ROUNDING = 1e-12  # of a row, against the size of its terms
ADMITTED = 1e-8  # likewise, by how much a point itself may break a row that z cannot change
TOLERANCE = 1e-11  # of a row, against the largest excess
BLOCK_ENTRIES = 2**20
OPTIMAL, INFEASIBLE = 1, -1  # DAQP's exit flags
NO_LIMIT = 1e30  # DAQP's infinity


@dataclass(frozen=True, eq=False)
class ParametricQP:
    """Minimise z' hessian z / 2 + (linear @ t)' z, for lower <= on_z @ z + on_point @ t <= upper.

    t is a point with a 1 appended. The Hessian is positive definite.

    A state that rides a limit must not cross it by the solver's error, or the next program has no
    solution. So the rows are tightened by that error for each step that they lie ahead.
    """

    hessian: FloatArray
    linear: FloatArray
    on_z: FloatArray
    on_point: FloatArray
    lower: FloatArray
    upper: FloatArray
    steps: IntArray
    """The step of the horizon that each row limits."""

    @cached_property
    def free_law(self) -> FloatArray:
        """The matrix that takes t to the solution wherever no row binds."""
        return np.asarray(-linalg.cho_solve((self._root, False), self.linear))

    @cached_property
    def movable(self) -> BoolArray:
        """Which rows depend on z. The others only say which points are allowed."""
        return np.asarray(self.on_z.any(axis=1))

    def solve(self, points: FloatArray, entries: int) -> FloatArray:
        """Return the first entries of z for each point, or NaN where there is no solution."""
        solutions = np.full((len(points), entries), np.nan)
        finite = np.flatnonzero(np.isfinite(points).all(axis=1))
        block = max(1, BLOCK_ENTRIES // (len(self.lower) + len(self.hessian)))
        for start in range(0, len(finite), block):
            rows = finite[start : start + block]
            solutions[rows] = self._solve_block(with_one(points[rows]))[:, :entries]
        return solutions

    def _solve_block(self, points: FloatArray) -> FloatArray:
        solutions = points @ self.free_law.T
        values = points @ self._free_values.T
        lower, upper = self.lower - values, self.upper - values
        sizes = np.abs(points) @ np.abs(self._free_values).T
        broken = np.maximum(lower, -upper) > sizes * self._leeway
        allowed = ~broken[:, ~self.movable].any(axis=1)
        solutions[~allowed] = np.nan
        if len(rest := np.flatnonzero(allowed & broken.any(axis=1))):
            at = np.ix_(rest, np.flatnonzero(self.movable))
            changes = self._least_changes(lower[at], upper[at], ROUNDING * sizes[at], points[rest])
            solutions[rest] += changes @ self._inverse_root.T
        return np.asarray(solutions)

    def _least_changes(
        self, lower: FloatArray, upper: FloatArray, rounding: FloatArray, points: FloatArray
    ) -> FloatArray:
        """Return the shortest changes of z that move the movable rows by between these limits.

        They are measured in the Hessian's norm and in units of the largest excess, so DAQP's
        absolute tolerances suit a problem in any units.
        """
        lengths = self._unit_rows[1]
        lower, upper, rounding = lower / lengths, upper / lengths, rounding / lengths
        units = np.maximum(np.maximum(lower, -upper), rounding).max(axis=1, keepdims=True)
        lower, upper, error = lower / units, upper / units, rounding / units + 2 * TOLERANCE
        inward = np.minimum(self.steps[self.movable] * error, (upper - lower) / 2)
        changes = self._projections(lower + inward, upper - inward, points)
        # The very edge of the feasible set has no room for that. There the limits are widened to
        # tell it from the outside, and then narrowed again as far as they allow.
        edge = np.flatnonzero(np.isnan(changes[:, 0]))
        for margin in (-error, 0 * error, inward / 8):
            if len(edge):
                sides = lower[edge] + margin[edge], upper[edge] - margin[edge]
                found = self._projections(*sides, points[edge])
                is_solved = ~np.isnan(found[:, 0])
                edge = edge[is_solved]
                changes[edge] = found[is_solved]
        return np.asarray(changes * units)

    def _projections(self, lower: FloatArray, upper: FloatArray, points: FloatArray) -> FloatArray:
        """Return the shortest vectors whose unit rows lie between the limits, or NaN."""
        import daqp

        rows = self._unit_rows[0]
        lower, upper = (np.clip(side, -NO_LIMIT, NO_LIMIT, order="C") for side in (lower, upper))
        size = rows.shape[1]
        identity, zero, found = np.eye(size), np.zeros(size), np.full((len(points), size), np.nan)
        inequalities, model = np.zeros(len(rows), np.intc), daqp.Model()
        model.setup(identity, zero, rows, np.ones(len(rows)), -np.ones(len(rows)), inequalities)
        model.settings = {"primal_tol": TOLERANCE}
        for k in range(len(points)):
            flag = model.update(bupper=upper[k], blower=lower[k], sense=inequalities)
            if flag >= 0:
                vector, _, flag, _ = model.solve()
            if flag == OPTIMAL:
                found[k] = vector
            elif flag != INFEASIBLE:
                raise ConvergenceError(
                    f"DAQP stopped with the exit flag {flag} at {points[k, :-1].tolist()}"
                )
        return found

    @cached_property
    def _leeway(self) -> FloatArray:
        """How far the free law may pass each row, against the size of its terms."""
        return np.where(self.movable, -ROUNDING * self.steps, ADMITTED)

    @cached_property
    def _root(self) -> FloatArray:
        return np.asarray(linalg.cholesky(self.hessian))

    @cached_property
    def _inverse_root(self) -> FloatArray:
        return np.asarray(linalg.solve_triangular(self._root, np.eye(len(self._root))))

    @cached_property
    def _free_values(self) -> FloatArray:
        return self.on_z @ self.free_law + self.on_point

    @cached_property
    def _unit_rows(self) -> tuple[FloatArray, FloatArray]:
        rows = self.on_z[self.movable] @ self._inverse_root
        lengths = np.linalg.norm(rows, axis=1)
        return rows / lengths[:, None], lengths

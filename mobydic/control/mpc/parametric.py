"""A small quadratic program that depends on a point, solved at many points with DAQP."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.control.mpc.matrices import with_one
from mobydic.errors import ConvergenceError

# The first two are relative to the sum of the absolute terms of a row.
ROUNDING = 1e-12  # the error in evaluating a row
POINT_TOLERANCE = 1e-8  # by which a point may break a row that z cannot change, and still count
TOLERANCE = 1e-11  # by which DAQP may break a row, relative to the largest violation without it
BLOCK_ENTRIES = 2**20  # points times rows at a time, which bounds the memory
OPTIMAL, INFEASIBLE = 1, -1  # DAQP's exit flags
NO_LIMIT = 1e30  # DAQP's infinity


@dataclass(frozen=True, eq=False)
class ParametricQP:
    """Minimise z' hessian z / 2 + (linear @ t)' z, for lower <= on_z @ z + on_point @ t <= upper.

    t is a point with a 1 appended, and the Hessian is positive definite, with the Cholesky factor
    R. Where the unconstrained minimum z0 breaks a row, z = z0 + R^-1 v, and v is the shortest
    vector that restores the rows. DAQP's dual active-set method solves that least-distance problem.

    A state that runs along a limit must not cross it by the solver's error, or the next program
    has no solution. So each row is tightened by that error times the steps that it lies ahead.
    """

    hessian: FloatArray
    """len(z) x len(z)."""
    linear: FloatArray
    """len(z) x len(t)."""
    on_z: FloatArray
    """Rows x len(z)."""
    on_point: FloatArray
    """Rows x len(t)."""
    lower: FloatArray
    upper: FloatArray
    steps: IntArray
    """The step of the horizon that each row limits."""

    @cached_property
    def unconstrained_law(self) -> FloatArray:
        """The matrix that takes t to the solution wherever no row binds."""
        return np.asarray(-linalg.cho_solve((self._root, False), self.linear))

    @cached_property
    def depends_on_z(self) -> BoolArray:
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

    def least_distance_problem(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Return the problem in v for another solver: rows of length 1, M, R^-1 and [lower; upper].

        The shortest v must keep lower <= rows @ v + M @ t <= upper. Rows that no z can change are
        left out.
        """
        (rows, lengths), kept = self._unit_rows, self.depends_on_z
        sides = np.array([self.lower[kept], self.upper[kept]]) / lengths
        return rows, self._unconstrained_rows[kept] / lengths[:, None], self._inverse_root, sides

    def _solve_block(self, points: FloatArray) -> FloatArray:
        solutions = points @ self.unconstrained_law.T
        values = points @ self._unconstrained_rows.T
        lower, upper = self.lower - values, self.upper - values
        sizes = np.abs(points) @ np.abs(self._unconstrained_rows).T
        broken = np.maximum(lower, -upper) > sizes * self._allowed_violation
        allowed = ~broken[:, ~self.depends_on_z].any(axis=1)
        solutions[~allowed] = np.nan
        if len(rest := np.flatnonzero(allowed & broken.any(axis=1))):
            at = np.ix_(rest, np.flatnonzero(self.depends_on_z))
            changes = self._least_changes(lower[at], upper[at], ROUNDING * sizes[at], points[rest])
            solutions[rest] += changes @ self._inverse_root.T
        return np.asarray(solutions)

    def _least_changes(
        self, lower: FloatArray, upper: FloatArray, rounding: FloatArray, points: FloatArray
    ) -> FloatArray:
        """Return the shortest v for each point that moves the rows by between these limits, or NaN.

        `lower`, `upper` and `rounding` are points x rows that depend on z. They are scaled to each
        point's largest violation, so that DAQP's absolute tolerances suit a problem in any units.
        """
        lengths = self._unit_rows[1]
        lower, upper, rounding = lower / lengths, upper / lengths, rounding / lengths
        units = np.maximum(np.maximum(lower, -upper), rounding).max(axis=1, keepdims=True)
        lower, upper, error = lower / units, upper / units, rounding / units + 2 * TOLERANCE
        inward = np.minimum(self.steps[self.depends_on_z] * error, (upper - lower) / 2)
        changes = self._projections(lower + inward, upper - inward, points)
        # A point on the very edge of the feasible set has no room for tightened rows. Widened rows
        # tell such a point from one outside. It then takes the tightest rows that it can keep.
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
        """Return the shortest v with lower <= unit rows @ v <= upper for each point, or NaN."""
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
    def _allowed_violation(self) -> FloatArray:
        """How far z0 may pass each row, relative to its terms. Negative if it is tightened."""
        return np.where(self.depends_on_z, -ROUNDING * self.steps, POINT_TOLERANCE)

    @cached_property
    def _root(self) -> FloatArray:
        return np.asarray(linalg.cholesky(self.hessian))

    @cached_property
    def _inverse_root(self) -> FloatArray:
        return np.asarray(linalg.solve_triangular(self._root, np.eye(len(self._root))))

    @cached_property
    def _unconstrained_rows(self) -> FloatArray:
        """The matrix that takes t to the value of each row at z0."""
        return self.on_z @ self.unconstrained_law + self.on_point

    @cached_property
    def _unit_rows(self) -> tuple[FloatArray, FloatArray]:
        """The rows on v, scaled to length 1, and the lengths that they had."""
        rows = self.on_z[self.depends_on_z] @ self._inverse_root
        lengths = np.linalg.norm(rows, axis=1)
        return rows / lengths[:, None], lengths

"""A small quadratic program that depends on a point, solved at many points with DAQP."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.mpc.matrices import with_one
from mobydic.errors import ConvergenceError

ROUNDING = 1e-10  # of a row, against the size of its terms
TOLERANCE = 1e-9  # of a row, against the largest excess
BLOCK_ENTRIES = 2**20
OPTIMAL, INFEASIBLE = 1, -1  # DAQP's exit flags
NO_LIMIT = 1e30  # DAQP's infinity


@dataclass(frozen=True, eq=False)
class ParametricQP:
    """Minimise z' hessian z / 2 + (linear @ t)' z, for lower <= on_z @ z + on_point @ t <= upper.

    t is a point with a 1 appended. The Hessian is positive definite.
    """

    hessian: FloatArray
    linear: FloatArray
    on_z: FloatArray
    on_point: FloatArray
    lower: FloatArray
    upper: FloatArray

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
        give = ROUNDING * (np.abs(points) @ np.abs(self._free_values).T)
        broken = (values < self.lower - give) | (values > self.upper + give)
        allowed = ~broken[:, ~self.movable].any(axis=1)
        solutions[~allowed] = np.nan
        if len(rest := np.flatnonzero(allowed & broken.any(axis=1))):
            lower, upper = self.lower - values - give / 100, self.upper - values + give / 100
            at = np.ix_(rest, self.movable)
            steps = self._least_steps(lower[at], upper[at], points[rest])
            solutions[rest] += steps @ self._inverse_root.T
        return np.asarray(solutions)

    def _least_steps(self, lower: FloatArray, upper: FloatArray, points: FloatArray) -> FloatArray:
        """Return the shortest steps in z that change the movable rows by between these limits.

        They are measured in the Hessian's norm and in units of the largest excess, so DAQP's
        absolute tolerances suit a problem in any units.
        """
        import daqp

        rows, lengths = self._unit_rows
        lower, upper = lower / lengths, upper / lengths
        units = np.maximum(lower, -upper).max(axis=1, keepdims=True)
        lower, upper = (
            np.clip(side / units, -NO_LIMIT, NO_LIMIT, order="C") for side in (lower, upper)
        )
        size = rows.shape[1]
        identity, zero, steps = np.eye(size), np.zeros(size), np.full((len(points), size), np.nan)
        inequalities, model = np.zeros(len(rows), np.intc), daqp.Model()
        model.setup(identity, zero, rows, np.ones(len(rows)), -np.ones(len(rows)), inequalities)
        model.settings = {"primal_tol": TOLERANCE}
        for k in range(len(points)):
            flag = model.update(bupper=upper[k], blower=lower[k], sense=inequalities)
            if flag >= 0:
                step, _, flag, _ = model.solve()
            if flag == OPTIMAL:
                steps[k] = step
            elif flag != INFEASIBLE:
                raise ConvergenceError(
                    f"DAQP stopped with the exit flag {flag} at {points[k, :-1].tolist()}"
                )
        return np.asarray(steps * units)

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

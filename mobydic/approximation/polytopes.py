"""A polytope, and the box around it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.errors import ConvergenceError

SOLVED, EMPTY, UNBOUNDED = 0, 2, 3  # the statuses of linprog
ROUNDING = 1e-13  # what a point on a face may be off by, relative to the terms of that row


@dataclass(frozen=True, eq=False)
class Polytope:
    """The points x with rows @ x <= upper, where `rows` is m x n and `upper` has m entries."""

    rows: FloatArray
    upper: FloatArray

    @classmethod
    def of_box(cls, box: FloatArray) -> Self:
        """Return the box whose minima and maxima are the two rows of `box`."""
        identity = np.eye(box.shape[1])
        polytope = cls(np.vstack([identity, -identity]), np.append(box[1], -box[0]))
        vars(polytope)["box"] = box  # fills the cache, which saves the linear programs
        return polytope

    def contains(self, points: FloatArray) -> BoolArray:
        """Tell which points are inside, or outside by no more than rounding."""
        with np.errstate(invalid="ignore"):  # an infinite point gives NaN, and so is outside
            excess = points @ self.rows.T - self.upper
            give = ROUNDING * (np.abs(points) @ np.abs(self.rows).T)
            return np.asarray((excess - give <= 0).all(axis=1))

    @cached_property
    def box(self) -> FloatArray:
        """The bounding box: a row of minima and a row of maxima."""
        return self.ranges(self.rows.shape[1])

    def ranges(self, axes: int) -> FloatArray:
        """Return the bounding box of the first `axes` entries of x, by two linear programs each.

        An unbounded end is infinite. An empty polytope has the minima inf and the maxima -inf.
        """
        directions = np.eye(axes, self.rows.shape[1])
        ends = [[sign * self._least(sign * way) for way in directions] for sign in (1, -1)]
        return np.array(ends) + 0.0  # adding 0 turns -0 into 0

    def _least(self, costs: FloatArray) -> float:
        """Return the minimum of costs @ x over the polytope."""
        from scipy.optimize import linprog

        # Presolve can report an unbounded problem as empty.
        options = {"presolve": False}
        found = linprog(costs, self.rows, self.upper, bounds=(None, None), options=options)
        if found.status not in (SOLVED, EMPTY, UNBOUNDED):
            raise ConvergenceError(f"The box around a polytope is unknown: {found.message}")
        return {EMPTY: np.inf, UNBOUNDED: -np.inf}.get(found.status, found.fun)

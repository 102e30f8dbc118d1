"""A polytope, and the box around it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.errors import ConvergenceError

SOLVED, EMPTY, UNBOUNDED = 0, 2, 3  # the statuses of linprog
ROUNDING = 1e-13  # of a row, against the size of its terms


@dataclass(frozen=True, eq=False)
class Polytope:
    """The x with rows @ x <= upper."""

    rows: FloatArray
    upper: FloatArray

    @classmethod
    def of_box(cls, box: FloatArray) -> Self:
        """Take two rows, the minima and the maxima."""
        identity = np.eye(box.shape[1])
        polytope = cls(np.vstack([identity, -identity]), np.append(box[1], -box[0]))
        vars(polytope)["box"] = box
        return polytope

    def contains(self, points: FloatArray) -> BoolArray:
        """Tell which points are inside, or outside by no more than rounding."""
        with np.errstate(invalid="ignore"):  # an infinite point gives NaN, and so is outside
            excess = points @ self.rows.T - self.upper
            give = ROUNDING * (np.abs(points) @ np.abs(self.rows).T)
            return np.asarray((excess - give <= 0).all(axis=1))

    @cached_property
    def box(self) -> FloatArray:
        """The range of every entry of x."""
        return self.ranges(self.rows.shape[1])

    def ranges(self, axes: int) -> FloatArray:
        """Return the minima and maxima of the first entries of x. If empty: inf, then -inf."""
        directions = np.eye(axes, self.rows.shape[1])
        ends = [[sign * self._least(sign * way) for way in directions] for sign in (1, -1)]
        return np.array(ends) + 0.0  # no -0

    def _least(self, costs: FloatArray) -> float:
        from scipy.optimize import linprog

        # Presolve can report an unbounded problem as empty.
        options = {"presolve": False}
        found = linprog(costs, self.rows, self.upper, bounds=(None, None), options=options)
        if found.status not in (SOLVED, EMPTY, UNBOUNDED):
            raise ConvergenceError(f"The box around a polytope is unknown: {found.message}")
        return {EMPTY: np.inf, UNBOUNDED: -np.inf}.get(found.status, found.fun)

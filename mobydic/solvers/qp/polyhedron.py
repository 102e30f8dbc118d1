"""A set of linear constraints: whether any point meets them, and the nearest that does."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.solvers.qp.program import QuadraticProgram
from mobydic.solvers.qp.solving import feasible_point, solve_qp

EPSILON = float(np.finfo(np.float64).eps)
PROJECTIONS = 3  # each gains as many digits as the solver is accurate to
SOLVER_TOLERANCE = 1e-9  # of a step: the solvers pass over a smaller contradiction between rows
FAR = 1e6  # times the worst excess: a projection cannot reach a limit that is this far away


class Polyhedron(NamedTuple):
    """The x with lower <= rows @ x <= upper."""

    rows: sparse.csr_array
    lower: FloatArray
    upper: FloatArray

    def excess(self, x: FloatArray) -> FloatArray:
        """Return by how much x breaks each row. It is negative where there is room."""
        values = self.rows @ x
        return np.asarray(np.maximum(self.lower - values, values - self.upper))

    def contains(self, x: FloatArray, tolerance: float) -> bool:
        """Tell whether no row is broken by more than the tolerance and its own rounding."""
        excess = self.excess(x) - tolerance
        return bool((excess <= 0).all() or (excess <= 4 * self._rounding(x)).all())

    def around(self, x: FloatArray, unit: float) -> "Polyhedron":
        """Return the polyhedron of the steps d for which x + unit * d is inside this one."""
        values, rounding = self._centred_values(x)
        # Widen the inequalities, or rounding could leave no room between two that just meet.
        margin = np.where(self.lower < self.upper, rounding, 0.0)
        lower, upper = self.lower - values - margin, self.upper - values + margin
        steps = Polyhedron(self.rows, lower / unit, upper / unit)
        uncertainty = 2 * rounding / unit
        if (uncertainty[lower == upper] > SOLVER_TOLERANCE).any():
            return steps._reconciled(uncertainty)
        return steps

    def clipped(self, x: FloatArray) -> FloatArray:
        """Move each entry of x into the limits of the rows that read nothing else."""
        single = np.flatnonzero(np.diff(self.rows.indptr) == 1)
        at = self.rows.indptr[single]
        columns, factors = self.rows.indices[at], self.rows.data[at]
        ends, x = (self.lower[single] / factors, self.upper[single] / factors), x.copy()
        np.maximum.at(x, columns, np.minimum(*ends))
        np.minimum.at(x, columns, np.maximum(*ends))
        return x

    def any_point(self) -> FloatArray | None:
        """Return some point inside, by linear programming, or None if there is none."""
        return feasible_point(*self)

    def nearest(self, x: FloatArray, tolerance: float) -> FloatArray:
        """Project an x that is almost inside, so that `contains` holds for it.

        Each projection is posed in units of what is still wrong, and so gains many digits.
        """
        for _ in range(PROJECTIONS):
            if self.contains(x, tolerance):
                return x
            margin = tolerance / 2 + self._rounding(x)
            unit = float(self.excess(x).max())
            wider = Polyhedron(self.rows, self.lower - margin, self.upper + margin)
            rows, lower, upper = wider.around(x, unit)
            lower[lower < -FAR], upper[upper > FAR] = -np.inf, np.inf
            identity = sparse.eye_array(len(x), format="csr")
            x = x + unit * solve_qp(QuadraticProgram(identity, 0 * x, rows, lower, upper)).x
        raise ConvergenceError(f"The constraints are still broken by {self.excess(x).max():.1e}")

    def _reconciled(self, uncertainty: FloatArray) -> "Polyhedron":
        """Make redundant equalities agree, if only rounding sets them apart.

        No limit moves by more than its `uncertainty`.
        """
        rows, lower, upper = self
        if self.any_point() is not None:
            return self
        if (point := feasible_point(rows, lower - uncertainty, upper + uncertainty)) is None:
            return self
        values, equal = rows @ point, lower == upper
        lower, upper = np.minimum(lower, values), np.maximum(upper, values)
        return Polyhedron(rows, np.where(equal, values, lower), np.where(equal, values, upper))

    def _centred_values(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return rows @ x, and a bound on its rounding error.

        A large offset in x would round its differences, and an error in a second difference adds
        up with the square of the number of knots. So each row is summed about its first entry.
        """
        count, factors, entries = len(self.lower), self.rows.data, x[self.rows.indices]
        owners = np.repeat(np.arange(count), np.diff(self.rows.indptr))
        first = entries[self.rows.indptr[owners]]
        offsets = np.where(np.abs(entries - first) < np.abs(first) / 2, first, 0.0)
        terms, carried = factors * (entries - offsets), factors * offsets
        common, gross, rest, size = (
            np.bincount(owners, part, count).astype(np.float64)
            for part in (carried, abs(carried), terms, abs(terms))
        )
        common[np.abs(common) <= 4 * EPSILON * gross] = 0
        return common + rest, EPSILON * (np.abs(common) + size)

    def _rounding(self, x: FloatArray) -> FloatArray:
        """Return about the rounding error of a plain rows @ x."""
        return np.asarray(EPSILON * (abs(self.rows) @ np.abs(x)))

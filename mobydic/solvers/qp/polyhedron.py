"""The points that keep some rows: whether there are any, and the one nearest to a given point."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.solvers.qp.program import QuadraticProgram
from mobydic.solvers.qp.solving import feasible_point, solve_qp

EPSILON = float(np.finfo(np.float64).eps)
PROJECTIONS = 3
FELT = 1e-9  # of a step: the solvers pass over a smaller contradiction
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
        """Return the steps from x that end inside, in multiples of `unit`."""
        values, rounding = self._centred_values(x)
        # Rounding must not part inequalities that only just meet.
        give = np.where(self.lower < self.upper, rounding, 0.0)
        lower, upper = self.lower - values - give, self.upper - values + give
        steps = Polyhedron(self.rows, lower / unit, upper / unit)
        doubt = 2 * rounding / unit
        return steps._reconciled(doubt) if (doubt[lower == upper] > FELT).any() else steps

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
            give = tolerance / 2 + self._rounding(x)
            unit = float(self.excess(x).max())
            wider = Polyhedron(self.rows, self.lower - give, self.upper + give)
            rows, lower, upper = wider.around(x, unit)
            lower[lower < -FAR], upper[upper > FAR] = -np.inf, np.inf
            identity = sparse.eye_array(len(x), format="csr")
            x = x + unit * solve_qp(QuadraticProgram(identity, 0 * x, rows, lower, upper)).x
        raise ConvergenceError(f"The constraints are still broken by {self.excess(x).max():.1e}")

    def _reconciled(self, doubt: FloatArray) -> "Polyhedron":
        """Move the limits by at most their doubt, if only that parts redundant equalities."""
        rows, lower, upper = self
        if self.any_point() is not None:
            return self
        if (point := feasible_point(rows, lower - doubt, upper + doubt)) is None:
            return self
        values, equal = rows @ point, lower == upper
        lower, upper = np.minimum(lower, values), np.maximum(upper, values)
        return Polyhedron(rows, np.where(equal, values, lower), np.where(equal, values, upper))

    def _centred_values(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return rows @ x and its rounding, where an offset in x does not round its differences.

        An error in a second difference adds up with the square of the number of knots.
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
        return np.asarray(EPSILON * (abs(self.rows) @ np.abs(x)))

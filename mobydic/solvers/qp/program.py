"""The statement of a quadratic program, and how far an answer is from solving it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray


class Answer(NamedTuple):
    """A point, and a multiplier for each row: hessian @ x + linear + rows.T @ multipliers = 0.

    So a multiplier is positive where the upper limit binds, and negative where the lower does.
    """

    x: FloatArray
    multipliers: FloatArray


class Residuals(NamedTuple):
    """The conditions for an optimum, each as a relative error."""

    feasibility: float
    stationarity: float
    gap: float


ACCEPTED = Residuals(feasibility=1e-7, stationarity=1e-5, gap=3e-7)
FAINT = 1e-3  # an objective or a force below this is judged by its absolute error


@dataclass(frozen=True, eq=False)
class QuadraticProgram:
    """Minimise x' hessian x / 2 + linear' x, subject to lower <= rows @ x <= upper.

    The Hessian is positive semidefinite, with both triangles stored. A limit may be infinite, and
    equal limits make an equality. The program is scaled so that x and the rows are of order 1.
    """

    hessian: sparse.csr_array
    linear: FloatArray
    rows: sparse.csr_array
    lower: FloatArray
    upper: FloatArray

    @cached_property
    def equal(self) -> BoolArray:
        """Which rows are equalities."""
        return np.asarray(self.lower == self.upper)

    @cached_property
    def sides(self) -> tuple[BoolArray, BoolArray]:
        """Which of the other rows have a lower limit, and which an upper one."""
        return ~self.equal & (self.lower > -np.inf), ~self.equal & (self.upper < np.inf)

    def multipliers(self, equal: FloatArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Join those of the equalities and of the two `sides`, where the latter are at least 0."""
        joined = np.zeros(len(self.lower))
        joined[self.equal] = equal
        joined[self.sides[0]] -= lower
        joined[self.sides[1]] += upper
        return joined

    @np.errstate(over="ignore", invalid="ignore")  # a failed solver may return anything
    def residuals(self, answer: Answer) -> Residuals:
        """Measure the answer against the Karush-Kuhn-Tucker conditions."""
        x, multipliers = answer
        values, curved = self.rows @ x, self.hessian @ x
        excess = np.maximum(self.lower - values, values - self.upper).max(initial=0.0)
        limits = np.where(multipliers > 0, self.upper, self.lower)
        # A multiplier on a side that has no limit is none, and must show as an imbalance.
        multipliers = np.where(np.isfinite(limits), multipliers, 0.0)
        gap = np.abs(multipliers) @ np.abs(np.where(multipliers != 0, limits - values, 0.0))
        forces = np.array([curved, self.linear, self.rows.T @ multipliers])
        rounding = 1e-9 * np.abs(self.hessian.diagonal() * x).max()
        return Residuals(
            float(excess / max(1.0, np.abs(x).max())),
            float(np.abs(forces.sum(axis=0)).max() / (np.abs(forces).max() + rounding + FAINT)),
            float(gap / (abs(x @ curved) + abs(x @ self.linear) + FAINT)),
        )

    def first_accepted(self, attempts: Iterable[Answer]) -> Answer:
        """Return the first answer that passes the check, or else the last."""
        for answer in attempts:
            if np.less_equal(self.residuals(answer), ACCEPTED).all():
                break
        return answer

    def tight(self, answer: Answer) -> BoolArray:
        """Tell which rows hold the answer in place: those with more force than room."""
        values, forces = self.rows @ answer.x, np.abs(answer.multipliers)
        room = np.maximum(np.minimum(values - self.lower, self.upper - values), 1e-9)
        return np.asarray(self.equal | (forces > room * min(1.0, max(forces.max(), 1e-3))))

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


class KKTErrors(NamedTuple):
    """How far an answer is from each Karush-Kuhn-Tucker condition, as a relative error."""

    feasibility: float
    stationarity: float
    gap: float


ACCEPTED = KKTErrors(feasibility=1e-7, stationarity=1e-5, gap=3e-7)
"""The largest errors that pass the check."""
CANCELLATION = 1e-9  # of the largest term of hessian @ x: a smaller gradient is rounding
ZERO_SLACK = 1e-9  # a slack that is as good as 0
SCALE_FLOOR = 1e-3  # an objective or a gradient below this is judged by its absolute error


@dataclass(frozen=True, eq=False)
class QuadraticProgram:
    """Minimise x' hessian x / 2 + linear' x, subject to lower <= rows @ x <= upper.

    The Hessian is positive semidefinite, with both triangles stored. A limit may be infinite, and
    equal limits make an equality. The program is scaled so that x and the rows are of order 1.
    With n unknowns and r rows, `hessian` is n x n, `rows` is r x n, and the rest are vectors.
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
    def errors(self, answer: Answer) -> KKTErrors:
        """Measure the answer against the Karush-Kuhn-Tucker conditions."""
        x, multipliers = answer
        values, curved = self.rows @ x, self.hessian @ x
        excess = np.maximum(self.lower - values, values - self.upper).max(initial=0.0)
        limits = np.where(multipliers > 0, self.upper, self.lower)
        # A multiplier on a side that has no limit is invalid, and must count against stationarity.
        multipliers = np.where(np.isfinite(limits), multipliers, 0.0)
        gap = np.abs(multipliers) @ np.abs(np.where(multipliers != 0, limits - values, 0.0))
        gradients = np.array([curved, self.linear, self.rows.T @ multipliers])
        rounding = CANCELLATION * np.abs(self.hessian.diagonal() * x).max()
        scale = np.abs(gradients).max() + rounding + SCALE_FLOOR
        return KKTErrors(
            float(excess / max(1.0, np.abs(x).max())),
            float(np.abs(gradients.sum(axis=0)).max() / scale),
            float(gap / (abs(x @ curved) + abs(x @ self.linear) + SCALE_FLOOR)),
        )

    def first_accepted(self, attempts: Iterable[Answer]) -> Answer:
        """Return the first answer that passes the check, or else the last."""
        for answer in attempts:
            if np.less_equal(self.errors(answer), ACCEPTED).all():
                break
        return answer

    def tight(self, answer: Answer) -> BoolArray:
        """Tell which rows are active: the equalities, and those whose multiplier exceeds the slack.

        At the optimum one of the two is 0, but an interior-point method leaves both positive.
        """
        values, sizes = self.rows @ answer.x, np.abs(answer.multipliers)
        slacks = np.maximum(np.minimum(values - self.lower, self.upper - values), ZERO_SLACK)
        return np.asarray(self.equal | (sizes > slacks * min(1.0, max(sizes.max(), SCALE_FLOOR))))

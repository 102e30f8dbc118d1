"""A program as B x - slacks = b, and the points that the native methods move through."""

from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.solvers.qp.native.newton import NewtonSystems
from mobydic.solvers.qp.program import FAINT, QuadraticProgram

GOAL = np.array([1e-13, 1e-7, 1e-9])  # for feasibility, stationarity and the gap


class Point(NamedTuple):
    """An iterate, or a step between two. Slacks belong to the inequalities, which come first."""

    x: FloatArray
    multipliers: FloatArray
    slacks: FloatArray

    @property
    def pressures(self) -> FloatArray:
        """The multipliers of the inequalities."""
        return self.multipliers[: len(self.slacks)]


class OneSided:
    """Minimise x' P x / 2 + q' x, where the first `count` rows have B x >= b and the rest equal."""

    def __init__(self, program: QuadraticProgram) -> None:
        (low, high), equal = program.sides, program.equal
        self.hessian, self.linear = program.hessian, program.linear
        self.count = int(low.sum() + high.sum())
        self.rows = program.rows[np.nonzero([low, high, equal])[1]]
        self.rows.data[self.rows.indptr[low.sum()] : self.rows.indptr[self.count]] *= -1
        self.columns = self.rows.T
        self.limits = np.hstack([program.lower[low], -program.upper[high], program.lower[equal]])
        self.systems = NewtonSystems(self.hessian, self.rows)

    def residuals(self, point: Point) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the imbalance of forces, the misfit of the rows, and the errors of `GOAL`."""
        x = point.x
        curved, pushed = self.hessian @ x, self.columns @ point.multipliers
        imbalance, misfit = curved + self.linear - pushed, self.rows @ x - self.limits
        excess = np.append(-misfit[: self.count], np.abs(misfit[self.count :]))
        misfit[: self.count] -= point.slacks
        force = np.abs(pushed).max() + 1e-7 * np.abs(self.systems.diagonal * x).max() + FAINT
        gap = point.slacks @ point.pressures + np.abs(point.multipliers) @ np.abs(misfit)
        errors = [
            excess.max(initial=0.0) / max(1.0, np.abs(x).max()),
            np.abs(imbalance).max() / force,
            gap / (abs(x @ curved) + abs(x @ self.linear) + FAINT),
        ]
        return imbalance, misfit, np.array(errors)

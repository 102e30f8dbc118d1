"""Mehrotra's interior-point method on LAPACK's banded and dense Cholesky factorisations.

Tables give banded systems and sums give dense ones. On both, blocked factorisations are several
times as fast as the general sparse ones in the libraries.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.solvers.pencil import Entries
from mobydic.solvers.qp.newton import Solve, systems_for
from mobydic.solvers.qp.program import FAINT, Answer, QuadraticProgram
from mobydic.threads import blas_threads_for

MOST_STEPS = 120
PATIENCE = 12  # steps without progress
GOAL = np.array([1e-13, 1e-8, 1e-10])  # for feasibility, stationarity and the gap
SETTLED = 1e-5  # a step in x. Where the objective is all but flat, the gap closes long before this


class Point(NamedTuple):
    """An iterate, or a step between two. Slacks belong to the inequalities, which come first."""

    x: FloatArray
    multipliers: FloatArray
    slacks: FloatArray

    def moved(self, step: "Point", length: float) -> "Point":
        return Point(*(own + length * change for own, change in zip(self, step, strict=True)))

    @property
    def pressures(self) -> FloatArray:
        """The multipliers of the inequalities."""
        return self.multipliers[: len(self.slacks)]

    def reach(self, step: "Point") -> float:
        """Return the multiple of the step at which a slack or a pressure gets to 0."""
        shrinking = np.minimum(step.slacks / self.slacks, step.pressures / self.pressures)
        return float(1 / max(-shrinking.min(initial=0.0), 1e-3))


def solve(program: QuadraticProgram) -> Answer:
    try:
        with blas_threads_for(program.hessian.nnz / 1e6):
            method = _Method(program)
    except np.linalg.LinAlgError as error:
        raise ConvergenceError("The native solver could not factor the Hessian") from error
    with blas_threads_for(10 * method.systems.cost), np.errstate(all="ignore"):
        x, multipliers, _ = method.run()
    lower, upper, equal = np.split(multipliers, np.cumsum([side.sum() for side in program.sides]))
    return Answer(x, program.multipliers(-equal, lower, upper))


class _Method:
    """The program as B x - slacks = b, where the equalities have no slack."""

    def __init__(self, program: QuadraticProgram) -> None:
        (low, high), equal, rows = program.sides, program.equal, program.rows
        self.hessian, self.linear = program.hessian, program.linear
        self.rows = sparse.vstack([rows[low], -rows[high], rows[equal]], format="csr")
        self.columns = sparse.csr_array(self.rows.T)
        self.limits = np.hstack([program.lower[low], -program.upper[high], program.lower[equal]])
        self.count = int(low.sum() + high.sum())
        self.systems = systems_for(self.hessian, self.rows)
        if self.systems.cost == np.inf:
            raise ConvergenceError(f"{len(self.linear):,} unknowns are too many to factor")
        self.pairs, self.pair_rows = _pairs(self.rows)
        self.squares, self.diagonal = self.columns.power(2), self.hessian.diagonal()
        self.give = 1e-9  # how far a row may yield to a unit of force within one step
        self.shift = 1e-15  # of the diagonal, against rounding

    def run(self) -> Point:
        """Return the best iterate. The caller checks whether it is good enough."""
        slacks = np.maximum(-self.limits[: self.count], 0.0) + 0.3
        multipliers = np.append(0.3 / slacks, np.zeros(len(self.limits) - self.count))
        point = best = Point(np.zeros(len(self.linear)), multipliers, slacks)
        least, idle, change, expected = np.inf, 0, np.inf, np.inf
        lowest = np.full(3, np.inf)
        for _ in range(MOST_STEPS):
            imbalance, misfit, errors = self._residuals(point)
            if not np.isfinite(errors).all():
                break
            if (error := max((errors / GOAL).max(), 1.0)) <= least:
                best, least = point, error
            idle = 0 if (errors < 0.7 * lowest)[errors > GOAL].any() or error == 1 else idle + 1
            lowest = np.minimum(lowest, errors)
            if (error == 1 and change < SETTLED) or idle > (PATIENCE if least > 100 else 1):
                break
            if np.abs(misfit).max(initial=0.0) > 2 * expected and errors[0] > GOAL[0]:
                self.give /= 30
            try:
                step = self._step(point, imbalance, misfit)
            except np.linalg.LinAlgError:
                break
            length = min(1.0, 0.995 * point.reach(step))
            point, change = point.moved(step, length), np.abs(step.x).max()
            expected = (1.01 - length) * np.abs(misfit).max(initial=0.0)
        return best

    def _residuals(self, point: Point) -> tuple[FloatArray, FloatArray, FloatArray]:
        x = point.x
        curved, pushed = self.hessian @ x, self.columns @ point.multipliers
        imbalance, misfit = curved + self.linear - pushed, self.rows @ x - self.limits
        misfit[: self.count] -= point.slacks
        force = np.abs(pushed).max() + 1e-6 * np.abs(self.diagonal * x).max() + FAINT
        errors = [
            (np.abs(misfit) / (np.abs(self.limits) + max(1.0, np.abs(x).max()))).max(initial=0.0),
            np.abs(imbalance).max() / force,
            point.slacks @ point.pressures / (abs(x @ curved) + abs(x @ self.linear) + FAINT),
        ]
        return imbalance, misfit, np.array(errors)

    def _step(self, point: Point, imbalance: FloatArray, misfit: FloatArray) -> Point:
        """Predict with a plain Newton step, then correct for its curvature and centre it."""
        slacks, pressures, count = point.slacks, point.pressures, self.count
        softness = np.full(len(misfit), self.give)
        softness[:count] = slacks / pressures + self.give / 1e3
        solve = self._factor(1 / softness)

        def towards(change: FloatArray) -> Point:
            """Return the Newton step that changes slacks * pressures by this much."""
            wanted = -misfit
            wanted[:count] += change / pressures
            x = solve(self.columns @ (wanted / softness) - imbalance)
            multipliers = (wanted - self.rows @ x) / softness
            return Point(x, multipliers, (change - slacks * multipliers[:count]) / pressures)

        products = slacks * pressures
        step = towards(-products)
        if not count:
            return step
        ahead = point.moved(step, length := min(1.0, point.reach(step)))
        target = products.mean() * (ahead.slacks @ ahead.pressures / products.sum()) ** 3
        change = target - products - length * step.slacks * step.pressures
        step = towards(change)
        for _ in range(3 if self.systems.cost > 0.02 else 0):
            # Gondzio's correctors: pull in the products that would stop a longer step.
            if (reach := point.reach(step)) > 0.9:
                break
            ahead = point.moved(step, min(1.0, 1.5 * reach + 0.2))
            strays = ahead.slacks * ahead.pressures
            change = change + np.maximum(
                strays.clip(target / 10, 10 * target) - strays, -10 * target
            )
            if point.reach(longer := towards(change)) < 1.02 * reach:
                break
            step = longer
        return step

    def _factor(self, stiffness: FloatArray) -> Solve:
        """Factor P + B' diag(stiffness) B, shifted by as little as rounding allows."""
        diagonal, each = self.diagonal + self.squares @ stiffness, np.arange(len(self.linear))
        rows, columns = np.append(self.pairs.rows, each), np.append(self.pairs.columns, each)
        values = self.pairs.values * stiffness[self.pair_rows]
        while True:
            shifts = np.where(diagonal > 0, self.shift * diagonal, 1.0)
            try:
                return self.systems.factor(Entries(rows, columns, np.append(values, shifts)))
            except np.linalg.LinAlgError:
                self.shift *= 30
                if self.shift > 1e-8:
                    raise


def _pairs(rows: sparse.csr_array) -> tuple[Entries, np.ndarray]:
    """Return the lower triangle of each row's outer product, and the row of each entry."""
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    partners = np.arange(rows.nnz) - rows.indptr[owners] + 1  # an entry, and those before it
    first = np.repeat(np.arange(rows.nnz), partners)
    second = first - (np.arange(len(first)) - np.repeat(np.cumsum(partners) - partners, partners))
    one, other = rows.indices[first].astype(np.int64), rows.indices[second].astype(np.int64)
    values = rows.data[first] * rows.data[second]
    return Entries(np.maximum(one, other), np.minimum(one, other), values), owners[first]

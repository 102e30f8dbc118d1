"""A quadratic objective under hard rows, plus a charge on breaking soft limits at samples."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.solvers.qp import Backend, Polyhedron, QuadraticProgram, solve_qp

MOST_STEPS = 200
SETTLED = 1e-5  # of a weight, where those are of order 1
STEP_LENGTHS = 0.5 ** np.arange(20)


@dataclass(frozen=True, eq=False)
class Softened:
    """The charge is the sum of the squares of max(matrix @ W @ factors.T - room, 0).

    W has a row a vertex and a column an input. The unknowns are W, column after column.
    """

    matrix: sparse.csr_array
    factors: FloatArray
    room: FloatArray
    hard: Polyhedron
    backend: Backend | None

    def solve(
        self, gram: sparse.csr_array, moment: FloatArray, start: FloatArray | None = None
    ) -> FloatArray:
        """Minimise trace(W' gram W - 2 moment' W) plus the charge, from a W that keeps the rows.

        This is Newton's method: each step takes the limits that are now broken as targets.
        """

        def cost(W: FloatArray) -> float:
            return float(np.sum(W * (gram @ W - 2 * moment)) + np.sum(self._excess(W) ** 2))

        W = self._aimed(gram, moment, np.zeros(self.room.shape, bool)) if start is None else start
        for _ in range(MOST_STEPS):
            broken = self._excess(W) > 0
            step = self._aimed(gram, moment, broken) - W
            if np.abs(step).max() <= SETTLED or ((self._excess(W + step) > 0) == broken).all():
                return W + step
            now = cost(W)
            length = next((t for t in STEP_LENGTHS if cost(W + t * step) < now), None)
            if length is None:  # the step is only the QP solver's rounding
                return W
            W = W + length * step
        raise ConvergenceError(f"The fit to the law has not settled after {MOST_STEPS} steps")

    def _excess(self, W: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(self.matrix @ W @ self.factors.T - self.room, 0.0))

    def _aimed(self, gram: sparse.csr_array, moment: FloatArray, broken: np.ndarray) -> FloatArray:
        """Solve the quadratic program in which these samples are charged, on either side."""
        hessian = sparse.kron(np.eye(moment.shape[1]), gram, format="csr")
        for factors, room, charged in zip(self.factors, self.room.T, broken.T, strict=True):
            rows = self.matrix[np.flatnonzero(charged)]
            hessian += sparse.kron(np.outer(factors, factors), rows.T @ rows, format="csr")
            moment = moment + np.outer(rows.T @ room[charged], factors)
        if not len(self.hard.lower):
            return np.asarray(spsolve(hessian, moment.ravel("F"))).reshape(moment.shape, order="F")
        scale = len(moment)  # the mean squared error gives each weight about its inverse
        program = QuadraticProgram(
            sparse.csr_array(scale * hessian), -scale * moment.ravel(order="F"), *self.hard
        )
        return solve_qp(program, self.backend).x.reshape(moment.shape, order="F")

"""Golub-Kahan bidiagonalisation of the standard form, which is never built.

The directions stay in the space of x and are orthonormal under L'L. So a step takes one product
with M, one with M' and one solve with L'L.
"""

from collections.abc import Callable

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.regularisation.inverse.matrices import Matrix
from mobydic.regularisation.inverse.reductions import FreePart
from mobydic.regularisation.inverse.roughness import Roughness

MOST_STEPS = 2000
MOST_ENTRIES = 2**27  # of the stored directions
BREAKDOWN = 1e-14  # against the largest entry of B
SHORT = 2**13  # unknowns, up to which keeping the directions orthogonal costs next to nothing


class Bidiagonalisation:
    """M V = U B, where B has `alphas` on its diagonal and `betas[1:]` below it."""

    def __init__(
        self,
        matrix: Matrix,
        roughness: Roughness,
        free: FreePart,
        start: FloatArray,
        *,
        stores: bool = True,
    ) -> None:
        self._matrix, self._transposed = matrix, matrix.T
        self._roughness, self._free = roughness, free
        self.most_steps = int(np.clip(MOST_ENTRIES // matrix.shape[1], 20, MOST_STEPS))
        self.alphas: list[float] = []
        self.betas: list[float] = []
        self.free_parts: list[FloatArray] = []  # of each direction's image
        self.exhausted, self._largest = False, 0.0
        # Lost orthogonality only slows convergence, most of all with an L, whose steps are dear.
        self._orthogonal = matrix.shape[1] <= SHORT or not roughness.is_diagonal
        self._stores = stores or self._orthogonal
        self._directions = np.empty(
            (min(64, self.most_steps + 1) if self._stores else 1, matrix.shape[1])
        )
        self._left, self._right = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
        self._extend(free.without(start))

    @property
    def steps(self) -> int:
        """The size of the subspace."""
        return len(self.alphas) - 1

    @property
    def directions(self) -> FloatArray:
        """V, with a row a direction, if it `stores` them."""
        return self._directions[: self.steps]

    def small_matrix(self) -> FloatArray:
        """Return B, with one more column that holds the next alpha."""
        return np.asarray(np.diag(self.alphas) + np.diag(self.betas[1:], -1))

    def grow(self, steps: int, until: Callable[[], bool] = lambda: False) -> None:
        """Grow to this size, or less if a condition comes to hold."""
        steps = min(steps, self.most_steps)
        while self.steps < steps and not self.exhausted and not until():
            for _ in range(min(2 + self.steps // 12, steps - self.steps)):
                if not self.exhausted:
                    self._step()

    def _step(self) -> None:
        image = self._matrix @ self._right
        self.free_parts.append(self._free.modes.T @ image)
        self._left *= -self.alphas[-1]
        self._left += image
        self._extend(self._free.without(self._left))

    def _extend(self, left: FloatArray) -> None:
        """Take the next u before its scaling, and find the next v."""
        beta, alpha = float(np.sqrt(left @ left)), 0.0
        negligible = BREAKDOWN * self._largest
        if beta > negligible:
            self._left = left * (1 / beta)
            right = self._right * -beta
            right += self._roughness.undo(self._transposed @ self._left)
            if self._orthogonal and self.alphas:
                earlier = self._directions[: len(self.alphas)]
                right -= (earlier @ self._roughness.apply(right)) @ earlier
            alpha = float(np.sqrt(np.maximum(right @ self._roughness.apply(right), 0.0)))
        if not np.isfinite(alpha + beta):
            raise InputError("The products of A must be finite")
        self._largest = max(self._largest, alpha, beta if self.alphas else 0.0)
        self.exhausted = alpha <= negligible
        self.alphas.append(0.0 if self.exhausted else alpha)
        self.betas.append(beta)
        if not self.exhausted:
            self._right = np.multiply(right, 1 / alpha, out=self._next_row())

    def _next_row(self) -> FloatArray:
        row, (room, size) = self.steps * self._stores, self._directions.shape
        if row == room:
            self._directions, kept = (
                np.empty((min(4 * room, self.most_steps + 1), size)),
                self._directions,
            )
            self._directions[:room] = kept
        return np.asarray(self._directions[row])

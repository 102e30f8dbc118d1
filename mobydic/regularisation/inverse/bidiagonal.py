"""Golub-Kahan bidiagonalisation of M, with L'L as the inner product of the unknowns.

That equals the usual one of the standard form M L^+, which is never built. From a start t,

    beta_1 u_1 = t,    alpha_k v_k = (L'L)^+ M' u_k - beta_k v_(k-1),
    beta_(k+1) u_(k+1) = M v_k - alpha_k u_k,

where the betas and alphas make |u| = |L v| = 1, and each u is deflated of L's null space. So a
step takes one product with M, one with M' and one solve with L'L.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.regularisation.inverse.matrices import Matrix
from mobydic.regularisation.inverse.reductions import Identified
from mobydic.regularisation.inverse.regulariser import Regulariser

MOST_STEPS = 2000  # each selection of lam takes an SVD of B, which grows as the cube of this
MOST_ENTRIES = 2**27  # of the stored directions: 1 GB
BLOCK = 32  # directions that are stored together, so that growing copies none
BREAKDOWN = 1e-14  # against the largest entry of B: an alpha or beta that counts as 0
NOISE = 1e-11  # the same for a singular value of B, in which the rounding of all steps adds up
DOUBTFUL = 1e-5  # the same, below which a singular value is checked against M
SHORT = 2**13  # unknowns, up to which keeping the directions orthogonal costs next to nothing


class Bidiagonalisation:
    """M V = U B, where B has `alphas` on its diagonal and `betas[1:]` below it.

    V, of shape (n, steps), is kept as `stored`, a floating-point type. None says that only B is
    needed. U is not kept. Once the subspace is `exhausted`, it holds the exact solution.
    """

    def __init__(
        self,
        matrix: Matrix,
        regulariser: Regulariser,
        identified: Identified,
        start: FloatArray,
        stored: type | None,
    ) -> None:
        self._matrix, self._transposed = matrix, matrix.T
        self._regulariser, self._identified = regulariser, identified
        self.most_steps = int(np.clip(MOST_ENTRIES // matrix.shape[1], 20, MOST_STEPS))
        self.alphas: list[float] = []
        self.betas: list[float] = []
        self.null_coordinates: list[FloatArray] = []
        """Those of each M v along the modes of the null space, which deflation took out."""
        self.exhausted, self._largest = False, self._norm_before_deflation()
        # Lost orthogonality only slows convergence, most of all with an L, whose steps cost more.
        self._orthogonal = matrix.shape[1] <= SHORT or not regulariser.is_diagonal
        self._stored = np.float64 if self._orthogonal else stored
        self._blocks: list[FloatArray] = []
        self._left, self._right = np.array(identified.deflate(start)), np.zeros(matrix.shape[1])
        self._extend()

    @property
    def steps(self) -> int:
        """The size of the subspace."""
        return len(self.alphas) - 1

    def combine(self, amounts: FloatArray) -> FloatArray:
        """Return V @ amounts."""
        total = np.zeros((len(self._right), *amounts.shape[1:]))
        unit = np.abs(amounts).max(initial=0.0) or 1.0  # single precision has a narrow range
        for i, block in enumerate(self._first(len(amounts))):
            total += block.T @ (amounts[i * BLOCK : (i + 1) * BLOCK] / unit).astype(block.dtype)
        return np.asarray(total * unit)

    def small_matrix(self) -> FloatArray:
        """Return B, with one more column that holds the next alpha."""
        return np.asarray(np.diag(self.alphas) + np.diag(self.betas[1:], -1))

    def rank(self, values: FloatArray, right: FloatArray) -> int:
        """Count the singular values of B that are M's too, given their right vectors as rows."""
        rank = int(np.count_nonzero(values > NOISE * self._largest))
        while rank and self._ends_in_rounding(values[:rank], right[:rank]):
            rank -= 1
        return rank

    def grow(self, steps: int, until: Callable[[], bool] = lambda: False) -> None:
        """Grow to this size, or less if a condition comes to hold."""
        steps = min(steps, self.most_steps)
        while self.steps < steps and not self.exhausted and not until():
            # The condition costs a solve with B, so it is tested less often as B grows.
            for _ in range(min(2 + self.steps // 12, steps - self.steps)):
                if not self.exhausted:
                    self._step()

    def _ends_in_rounding(self, values: FloatArray, right: FloatArray) -> bool:
        """Tell whether M maps the last mode onto nothing but the images of the others.

        Solves with L'L round far more than products do, which lends M's null space a value in B.
        """
        if self._regulariser.is_diagonal or values[-1] > DOUBTFUL * self._largest:
            return False
        stored = self.steps if self.exhausted else self.steps + 1
        right = right[:, :stored]
        image = self._identified.deflate(self._matrix @ self.combine(right[-1]))
        shared = right[:-1] @ self._along(self._transposed @ image, right.shape[1]) / values[:-1]
        return bool(abs(image @ image - shared @ shared - values[-1] ** 2) > values[-1] ** 2 / 2)

    def _along(self, gradient: FloatArray, count: int) -> FloatArray:
        """Return V' gradient, for this many directions."""
        return np.hstack([block @ gradient for block in self._first(count)])

    def _norm_before_deflation(self) -> float:
        """Estimate the standard form's norm. Deflation may leave B only its rounding."""
        if not self._identified.modes.size:
            return 0.0
        vector = np.random.default_rng(0).normal(size=self._matrix.shape[0])
        gradient, null = self._transposed @ vector, self._regulariser.penalty.null_space
        gradient = gradient - null @ (null.T @ gradient)
        return float(np.sqrt(abs(gradient @ self._regulariser.solve(gradient)) / (vector @ vector)))

    def _first(self, count: int) -> list[FloatArray]:
        """Return this many directions, as blocks of rows."""
        return [self._blocks[start // BLOCK][: count - start] for start in range(0, count, BLOCK)]

    def _step(self) -> None:
        image = self._matrix @ self._right
        self.null_coordinates.append(self._identified.modes.T @ image)
        self._left *= -self.alphas[-1]
        self._left = self._identified.deflate(daxpy(image, self._left))
        self._extend()

    def _extend(self) -> None:
        """Scale the new u, and find the next v. All in place: fresh memory costs more than sums."""
        beta, alpha, count = float(np.sqrt(self._left @ self._left)), 0.0, len(self.alphas)
        negligible, regulariser = BREAKDOWN * self._largest, self._regulariser
        if beta > negligible:
            self._left *= 1 / beta
            self._right *= -beta
            self._right = daxpy(regulariser.solve(self._transposed @ self._left), self._right)
            alpha = regulariser.norm(self._right)
            passes = 2 if self._orthogonal and count else 0  # of Gram-Schmidt
            for _ in range(passes):
                self._right -= self.combine(self._along(regulariser.apply(self._right), count))
                before, alpha = alpha, regulariser.norm(self._right)
                if alpha > before / 2:  # else what is left is largely the rounding of this pass
                    break
        if not np.isfinite(alpha + beta):
            raise InputError("The products of A must be finite")
        self._largest = max(self._largest, alpha, beta if count else 0.0)
        self.exhausted = alpha <= negligible
        self.alphas.append(0.0 if self.exhausted else alpha)
        self.betas.append(beta)
        if not self.exhausted:
            self._right *= 1 / alpha
            self._store(count)

    def _store(self, row: int) -> None:
        if self._stored is not None:
            if row % BLOCK == 0:
                self._blocks.append(np.empty((BLOCK, len(self._right)), self._stored))
            self._blocks[-1][row % BLOCK] = self._right

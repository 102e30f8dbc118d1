"""Conjugate gradients for a dense P + B'DB in which heavy rows tie many unknowns to a few others.

`Bounds` on a sum of terms gives each weight rows that read only it and some auxiliaries. Where
such a row outweighs P, the weight all but follows the auxiliaries. Call those weights tied (t) and
the other unknowns kept (k). With M = P + B'DB, M[t, t] is nearly its diagonal E, so

    M^-1 ~ E^-1 + Z (Z'MZ)^-1 Z',    Z[k] = I,    Z[t] = -E^-1 (B'DB)[t, k].

That is the preconditioner. With half of the unknowns tied, it factors in an eighth of the time.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mobydic.arguments import BoolArray, FloatArray
from mobydic.solvers.dense import factor_in_place, solve_by_factor
from mobydic.threads import for_blocks

TIED = 2.0  # times P on the diagonal: from there, rows tie a weight
TOLERANCE = 1e-2  # in the energy norm. Each step of the program starts from the true residual
MOST_STEPS = 60  # which take about as long as factoring M
BLOCK_ROWS = 64  # of Z'PZ that are formed at once, so that the products stay in the cache


def tied_unknowns(diagonal: FloatArray, on_rows: sparse.csr_array) -> BoolArray:
    """Tell which unknowns are tied, given P's diagonal and B'DB. No row may read two of them."""
    is_heavy = (diagonal > 0) & (on_rows.diagonal() > TIED * diagonal)
    heavy_neighbours = (on_rows != 0) @ is_heavy.astype(np.int64)  # each counts itself
    return np.asarray(is_heavy & (heavy_neighbours == 1))


class Condensed:
    """The preconditioned iteration for one D. Building it raises LinAlgError if Z'MZ is indefinite.

    Args:
        hessian: P, of shape (n, n), with both triangles and in Fortran order.
        on_rows: B'DB.
        tied: As `tied_unknowns` gives them.
    """

    def __init__(self, hessian: FloatArray, on_rows: sparse.csr_array, tied: BoolArray) -> None:
        self._hessian, self._on_rows = hessian, on_rows
        self._inverse_diagonal = tied / (hessian.diagonal() + on_rows.diagonal())
        following = sparse.eye_array(len(tied)) - on_rows * self._inverse_diagonal
        self._span = span = sparse.csr_array(following)[~tied]  # Z'
        on_kept = sparse.csr_array(span @ on_rows @ span.T)
        matrix = np.empty((span.shape[0],) * 2, order="F")

        def fill_lower(block: slice) -> None:
            products = span[block.start :] @ (span[block] @ hessian.T).T
            matrix[block.start :, block] = products + on_kept[block, block.start :].toarray().T

        for_blocks(fill_lower, len(matrix), BLOCK_ROWS)
        self._factor = factor_in_place(matrix)
        self.has_stalled = False
        """Whether a solve has had to stop short of `TOLERANCE`."""

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Solve M x = rhs. A first correction removes the heavy rows' share of the energy."""
        x = self._preconditioned(rhs)
        residual = rhs - self._times(x)
        direction = self._preconditioned(residual)
        energy = first_energy = residual @ direction
        for _ in range(MOST_STEPS):
            if energy <= TOLERANCE**2 * abs(first_energy):
                return x
            image = self._times(direction)
            length = energy / (direction @ image)
            x += length * direction
            residual -= length * image
            error = self._preconditioned(residual)
            energy, previous = residual @ error, energy
            direction = error + energy / previous * direction
        self.has_stalled = True
        return x

    def _times(self, x: FloatArray) -> FloatArray:
        return np.asarray(blas.dsymv(1.0, self._hessian, x, lower=1) + self._on_rows @ x)

    def _preconditioned(self, residual: FloatArray) -> FloatArray:
        on_kept = solve_by_factor(self._factor, self._span @ residual)
        return np.asarray(self._inverse_diagonal * residual + on_kept @ self._span)

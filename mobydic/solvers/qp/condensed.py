"""Conjugate gradients for a crowded P + B'DB in which heavy rows tie many unknowns to a few others.

`Bounds` on a sum of terms gives each weight rows that read only it and some auxiliaries. Where
such a row rivals P, the weight largely follows the auxiliaries. Call those weights tied (t) and
the other unknowns kept (k). With M = P + B'DB, M[t, t] is nearly its diagonal E, so

    M^-1 ~ E^-1 + Z (Z'MZ)^-1 Z',    Z[k] = I,    Z[t] = -E^-1 (B'DB)[t, k].

That is the preconditioner. With half of the unknowns tied, it factors in an eighth of the time.
"""

import numpy as np
from numba import float64, int64
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray
from mobydic.compiling import kernel, writes
from mobydic.solvers.dense import factor_in_place, solve_by_factor
from mobydic.solvers.kernels import COMPRESSED_ROWS, Indices, SymmetricMatrix, compressed_rows
from mobydic.threads import for_blocks

TIED = 0.5  # times P on the diagonal: from there, rows tie a weight
COUPLED = 0.1  # of the smaller diagonal entry: an entry of B'DB that makes two weights move as one
FAINT = 1e-4  # of P's diagonal: an entry of Z that saves less energy is dropped
LOOSEST = 0.05  # tolerance. Each step of the program starts from the true residual
MOST_STEPS = 60  # which take about as long as factoring M
BLOCK_ROWS = 256  # of Z'PZ, for one thread at a time


def tied_unknowns(diagonal: FloatArray, on_rows: sparse.csr_array) -> BoolArray:
    """Tell which unknowns are tied, given P's diagonal and B'DB. No heavy row may read two."""
    heavy = on_rows.diagonal()
    is_tied = (diagonal > 0) & (heavy > TIED * diagonal)
    entries = on_rows.tocoo()
    one, other = entries.coords
    are_coupled = np.abs(entries.data) > COUPLED * np.minimum(heavy[one], heavy[other])
    is_tied[one[are_coupled & (one != other) & is_tied[other]]] = False
    return np.asarray(is_tied)


class Condensed:
    """The preconditioned iteration for one D. Building it raises LinAlgError if Z'MZ is indefinite.

    A step of the program solves for several right-hand sides. They share their search directions,
    so that the later ones need few of their own.

    Args:
        hessian: P, of shape (n, n).
        symmetric: The same, in the form that multiplies fastest.
        on_rows: B'DB.
        tied: As `tied_unknowns` gives them.
        tolerance: The relative error of a solve, in the energy norm.
    """

    def __init__(
        self,
        hessian: sparse.csr_array,
        symmetric: SymmetricMatrix,
        on_rows: sparse.csr_array,
        tied: BoolArray,
        tolerance: float,
    ) -> None:
        self._hessian, self._on_rows, self._tolerance = symmetric, on_rows, tolerance
        self._inverse_diagonal = tied / (symmetric.diagonal + on_rows.diagonal())
        following = sparse.eye_array(len(tied)) - on_rows * self._inverse_diagonal
        # Reversed, so that the auxiliaries' long rows come first and the triangle reads them least.
        self._span = span = sparse.csr_array(following)[np.flatnonzero(~tied)[::-1]]  # Z'
        negligible = FAINT * symmetric.diagonal * self._inverse_diagonal
        span.data[span.data**2 < negligible[span.indices]] = 0.0
        span.eliminate_zeros()
        transposed = (span @ on_rows @ span.T).toarray(order="C")
        arguments = *compressed_rows(span), *compressed_rows(hessian), transposed
        add = _add_congruent()
        for_blocks(lambda own: add(own.start, own.stop, *arguments), len(transposed), BLOCK_ROWS)
        self._factor = factor_in_place(transposed.T)
        self._directions = self._images = np.empty((0, len(tied)))  # rows d and M d, with d'Md = I
        self.has_stalled = False
        """Whether a solve has had to stop short of the tolerance."""

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Solve M x = rhs. A first correction removes the heavy rows' share of the energy."""
        x = self._preconditioned(rhs)
        residual = rhs - self._times(x)
        enough = self._tolerance**2 * abs(residual @ self._preconditioned(residual))
        for _ in range(MOST_STEPS):
            lengths = self._directions @ residual
            x += lengths @ self._directions
            residual -= lengths @ self._images
            error = self._preconditioned(residual)
            if residual @ error <= enough:
                return x
            direction = error - (self._images @ error) @ self._directions
            image = self._times(direction)
            if not (energy := direction @ image) > 0:
                break
            self._directions = np.vstack([self._directions, direction / np.sqrt(energy)])
            self._images = np.vstack([self._images, image / np.sqrt(energy)])
        self.has_stalled = True
        return x

    def _times(self, x: FloatArray) -> FloatArray:
        image = np.empty((len(x), 1))
        self._hessian.times(x[:, None], image)
        return np.asarray(image[:, 0] + self._on_rows @ x)

    def _preconditioned(self, residual: FloatArray) -> FloatArray:
        on_kept = solve_by_factor(self._factor, self._span @ residual)
        return np.asarray(self._inverse_diagonal * residual + on_kept @ self._span)


@kernel(int64, int64, *COMPRESSED_ROWS, *COMPRESSED_ROWS, writes(float64, 2))
def _add_congruent(
    first: int,
    last: int,
    span_starts: Indices,
    span_columns: Indices,
    span_values: FloatArray,
    starts: Indices,
    columns: Indices,
    values: FloatArray,
    out: FloatArray,
) -> None:
    """Add the rows from `first` to `last` of the upper triangle of Z'PZ, given Z' and P."""
    row = np.empty(len(starts) - 1)  # of Z'P
    for i in range(first, last):
        row[:] = 0.0
        for outer in range(span_starts[i], span_starts[i + 1]):
            k, factor = span_columns[outer], span_values[outer]
            for entry in range(starts[k], starts[k + 1]):
                row[columns[entry]] += factor * values[entry]
        for j in range(i, len(out)):
            total = 0.0
            for entry in range(span_starts[j], span_starts[j + 1]):
                total += span_values[entry] * row[span_columns[entry]]
            out[i, j] += total

"""The Cholesky factor and the inverse of a dense, positive definite n x n matrix.

A small matrix goes to LAPACK in one call. A large one is worked through in panels of columns, so
that it reports progress and Ctrl-C can stop it. The panels' products are shared among this
package's threads, which unlike those of BLAS do not mind a busy machine (see `one_blas_thread`).
"""

import numpy as np
from scipy.linalg import blas, lapack

from mobydic.arguments import FloatArray
from mobydic.progress import progress
from mobydic.threads import for_blocks

LARGE_SIZE = 2500  # from which LAPACK's one call takes long enough to be noticed
PANEL = 256  # columns that are dealt with in one step
BLOCK_ROWS = 768  # of a product, for one thread at a time


def factor_in_place(matrix: FloatArray) -> FloatArray:
    """Return the lower Cholesky factor, which may overwrite the matrix, or raise LinAlgError.

    Only the lower triangles count. By panels, this is left-looking Cholesky.
    """
    if (size := len(matrix)) < LARGE_SIZE:
        return _lapack_factor(matrix)
    with progress("Factoring", size) as report:
        for start in range(0, size, PANEL):
            done, panel = matrix[start:, :start], matrix[start:, start : start + PANEL]
            _subtract_product(panel, done, done[:PANEL].T)
            panel[:PANEL] = corner = _lapack_factor(panel[:PANEL])
            if len(panel) > PANEL:
                panel[PANEL:] = blas.dtrsm(1.0, corner, panel[PANEL:], side=1, lower=1, trans_a=1)
            report(PANEL)
    return matrix


def solve_by_factor(factor: FloatArray, rhs: FloatArray) -> FloatArray:
    """Return (L L')^-1 rhs for one vector, given L."""
    return np.asarray(blas.dtrsv(factor, blas.dtrsv(factor, rhs, lower=1), lower=1, trans=1))


def inverse_from_factor(factor: FloatArray) -> FloatArray:
    """Return a matrix whose lower triangle is that of S = (L L')^-1, given L.

    By panels, this is Takahashi's recurrence from the last one back. For the panel k and the
    unknowns r after it, C = L[r, k] L[k, k]^-1 gives S[r, k] = -S[r, r] C and
    S[k, k] = (L[k, k] L[k, k]')^-1 - C' S[r, k].
    """
    if (size := len(factor)) < LARGE_SIZE:
        return np.asarray(lapack.dpotri(factor, lower=True)[0])
    inverse = np.zeros_like(factor)
    with progress("Inverting", size**3) as report:
        for start in reversed(range(0, size, PANEL)):
            own, rest = slice(start, start + PANEL), slice(start + PANEL, None)
            corner = lapack.dpotri(factor[own, own], lower=True)[0]
            if start + PANEL < size:
                coupling = blas.dtrsm(1.0, factor[own, own], factor[rest, own], side=1, lower=1)
                _subtract_product(inverse[rest, own], inverse[rest, rest], coupling)
                inverse[own, rest] = inverse[rest, own].T
                corner -= coupling.T @ inverse[rest, own]
            inverse[own, own] = np.tril(corner) + np.tril(corner, -1).T
            report(3 * PANEL * (size - start) ** 2)
    return inverse


def _lapack_factor(matrix: FloatArray) -> FloatArray:
    factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError
    return np.asarray(factor)


def _subtract_product(out: FloatArray, left: FloatArray, right: FloatArray) -> None:
    def subtract(rows: slice) -> None:
        out[rows] -= (right.T @ left[rows].T).T  # transposed, so that it is laid out as `out` is

    for_blocks(subtract, len(out), BLOCK_ROWS)

"""The Cholesky factor and the inverse of a positive definite n x n matrix: dense, or a full band.

A small matrix goes to LAPACK in one call. A large one is worked through in panels of columns, so
that it reports progress and Ctrl-C can stop it. Each panel's work is shared among this package's
threads, which unlike those of BLAS do not mind a busy machine (see `one_blas_thread`).

All matrices have contiguous columns. A band is passed as a square view (see `square_view`).
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import blas, lapack

from mobydic.arguments import FloatArray
from mobydic.progress import progress
from mobydic.solvers.routines import call_blas, call_lapack
from mobydic.threads import for_blocks

LARGE_SIZE = 1500  # from which sharing a dense matrix among threads repays the steps in Python
WIDE_BAND = 700  # the same for a half-bandwidth
PANEL = 256  # columns that are dealt with in one step
LEAST_PANEL = 32  # on a narrow band, where the steps in Python cost more than the arithmetic
BLOCK = 384  # rows or columns of a product, for one thread at a time


def square_view(storage: FloatArray, size: int, stride: int) -> FloatArray:
    """View a flat array as a matrix whose entry (i, j) lies at i + j * stride.

    With stride < size the columns overlap, so only a band of stride + 1 diagonals means anything.
    """
    return as_strided(storage, (size, size), (storage.itemsize, stride * storage.itemsize))


def factor_in_place(matrix: FloatArray, width: int | None = None) -> FloatArray:
    """Return the lower Cholesky factor, which may overwrite the matrix, or raise LinAlgError.

    Only the lower triangles count. By panels, this is right-looking Cholesky: the panel k and the
    unknowns r after it give L[r, k] = A[r, k] L[k, k]^-T, and A[r, r] loses L[r, k] L[r, k]'.

    Args:
        matrix: A.
        width: Its half-bandwidth, if it is a band. That must be at least `PANEL`.
    """
    size = len(matrix)
    if width is None and size < LARGE_SIZE:
        factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError
        return np.asarray(factor)
    if width is None:
        matrix = np.asfortranarray(matrix)
    reach = width or size
    in_band = None if width is None else ~np.tri(width, PANEL, PANEL - width - 1, dtype=bool)
    with progress("Factoring", size) as report:
        for start in range(0, size, PANEL):
            own, rest = slice(start, start + PANEL), slice(start + PANEL, start + PANEL + reach)
            corner, below = matrix[own, own], matrix[rest, own]
            if call_lapack("dpotrf", "L", len(corner), corner):
                raise np.linalg.LinAlgError
            if in_band is None:
                divide_by_transpose(below, corner)
            elif len(below):  # the panel's far corner lies outside the band, so work on a copy
                band, kept = below, in_band[: len(below)]
                below = np.multiply(band, kept, order="F")
                divide_by_transpose(below, corner)
                np.copyto(band, below, where=kept)
            subtract_square(matrix[rest, rest], below)
            report(PANEL)
    return matrix


def divide_by_transpose(matrix: FloatArray, factor: FloatArray) -> None:
    """Replace the matrix B by B L^-T, given the lower triangular L."""

    def divide(rows: slice) -> None:
        call_blas("dtrsm", "R", "L", "T", "N", *matrix[rows].shape, 1.0, factor, matrix[rows])

    for_blocks(divide, len(matrix), BLOCK)


def subtract_square(matrix: FloatArray, root: FloatArray) -> None:
    """Subtract root @ root.T from the lower triangle of the matrix."""

    def subtract(own: slice) -> None:
        top, rest, under = root[own], root[own.stop :], matrix[own.stop :, own]
        call_blas("dsyrk", "L", "N", *top.shape, -1.0, top, 1.0, matrix[own, own])
        call_blas("dgemm", "N", "T", len(rest), *top.shape, -1.0, rest, top, 1.0, under)

    for_blocks(subtract, len(matrix), BLOCK)


def solve_by_factor(factor: FloatArray, rhs: FloatArray) -> FloatArray:
    """Return (L L')^-1 rhs, given L. `rhs` is a vector, or has a column for each."""
    if rhs.ndim == 1:
        return np.asarray(blas.dtrsv(factor, blas.dtrsv(factor, rhs, lower=1), lower=1, trans=1))
    if len(factor) < LARGE_SIZE:
        return np.asarray(lapack.dpotrs(factor, rhs, lower=True)[0])
    x = np.array(rhs, np.float64, order="F")

    def solve(columns: slice) -> None:
        call_lapack("dpotrs", "L", *x[:, columns].shape, factor, x[:, columns])

    for_blocks(solve, x.shape[1], PANEL)
    return x


def inverse_from_factor(factor: FloatArray, width: int | None = None) -> FloatArray:
    """Return a matrix whose lower triangle is that of S = (L L')^-1, given L.

    If L is a band of this half-bandwidth, so is the result: its other entries mean nothing.

    By panels, this is Takahashi's recurrence from the last one back, which needs no entry outside
    the band. For the panel k and the unknowns r after it, C = L[r, k] L[k, k]^-1 gives
    S[r, k] = -S[r, r] C and S[k, k] = (L[k, k] L[k, k]')^-1 - C' S[r, k].
    """
    size = len(factor)
    if width is None and size < LARGE_SIZE:
        return np.asarray(lapack.dpotri(factor, lower=True)[0])
    reach = width or size
    panel = min(max(reach // 4, LEAST_PANEL), PANEL)
    stride = min(2 * (reach + panel), size)  # room for both triangles of all that is computed
    inverse = square_view(np.zeros(size * (stride + 1)), size, stride)
    shape = reach + panel, panel
    in_band = np.asfortranarray(np.tri(*shape) - np.tri(*shape, -reach - 1))
    with progress("Inverting", size) as report:
        for start in reversed(range(0, size, panel)):
            own, rest = slice(start, start + panel), slice(start + panel, start + panel + reach)
            columns = factor[start : rest.stop, own]
            columns = columns * in_band[: len(columns), : columns.shape[1]]
            root = lapack.dtrtri(columns[:panel], lower=True)[0]
            corner = root.T @ root
            if len(columns) > panel:
                coupling = columns[panel:] @ -root
                under = product(inverse[rest, rest], coupling)
                inverse[rest, own], inverse[own, rest] = under, under.T
                corner += coupling.T @ under
            # The recurrence would amplify any asymmetry that rounding leaves, panel after panel.
            inverse[own, own] = (corner + corner.T) / 2
            report(panel)
    return inverse


def product(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return left @ right, with the rows shared among threads if there are many."""
    if len(left) < WIDE_BAND:
        return np.asarray(left @ right)
    out = np.empty((len(left), right.shape[1]))
    for_blocks(lambda rows: np.matmul(left[rows], right, out=out[rows]), len(left), BLOCK)
    return out

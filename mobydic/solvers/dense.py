"""Dense Cholesky, for sums of functions and grids of many axes."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import blas, lapack

from mobydic.arguments import FloatArray, IntArray
from mobydic.solvers.cholesky import CALL_FLOPS, FLOPS, MAX_FACTOR_ENTRIES
from mobydic.solvers.pencil import Entries, Pencil

PANEL = 256  # columns


class DenseCholesky:
    """LAPACK's dense factorisation."""

    name: ClassVar[str] = "dense Cholesky"

    def __init__(self, pencil: Pencil, parts: list[Entries]) -> None:
        matrix = np.zeros((pencil.size, pencil.size), order="F")
        for rows, columns, values in parts:
            np.add.at(matrix.ravel(order="F"), rows + columns * pencil.size, values)
        factor = _by_panels if pencil.size**3 > 3 * CALL_FLOPS else factor_in_place
        self._factor = factor(matrix)
        self.pivots: FloatArray = self._factor.diagonal() ** 2

    @staticmethod
    def cost(pencil: Pencil) -> float:
        size = pencil.size
        return size**2 * (size / 3 + 50) / FLOPS if size**2 <= MAX_FACTOR_ENTRIES else np.inf

    def solve(self, rhs: FloatArray) -> FloatArray:
        return np.asarray(lapack.dpotrs(self._factor, rhs, lower=True)[0])

    def inverse_at(self, rows: IntArray, columns: IntArray) -> FloatArray:
        return self._inverse[np.maximum(rows, columns), np.minimum(rows, columns)]

    @cached_property
    def _inverse(self) -> FloatArray:
        return np.asarray(lapack.dpotri(self._factor, lower=True)[0])


def factor_in_place(matrix: FloatArray) -> FloatArray:
    """Return the lower Cholesky factor, which may overwrite the matrix, or raise LinAlgError."""
    factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError
    return np.asarray(factor)


def _by_panels(matrix: FloatArray) -> FloatArray:
    """Factor the lower triangle in place, some columns at a time."""
    for start in range(0, len(matrix), PANEL):
        done, panel = matrix[start:, :start], matrix[start:, start : start + PANEL]
        panel -= (done[:PANEL] @ done.T).T
        panel[:PANEL] = corner = factor_in_place(panel[:PANEL])
        if len(panel) > PANEL:
            panel[PANEL:] = blas.dtrsm(1.0, corner, panel[PANEL:], side=1, lower=True, trans_a=True)
    return matrix

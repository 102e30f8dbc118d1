"""Banded Cholesky, for single grids of few axes."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import blas, lapack

from mobydic.arguments import FloatArray, IntArray
from mobydic.solvers.cholesky import FLOPS, MAX_FACTOR_ENTRIES
from mobydic.solvers.pencil import Entries, Pencil

LEAST_WIDTH = 24  # the inverse takes a Python step for each block of this many unknowns


class BandedCholesky:
    """LAPACK's banded factorisation. Entry (i, j) is stored at i + j * width, for i >= j."""

    name: ClassVar[str] = "banded Cholesky"

    def __init__(self, pencil: Pencil, parts: list[Entries]) -> None:
        order, width = pencil.band
        self._width = width = max(width, LEAST_WIDTH)
        self._place = np.arange(pencil.size) if order is None else np.argsort(order)
        blocks = -(-pencil.size // width)
        band = np.zeros((width + 1, blocks * width), order="F")
        band[0, pencil.size :] = 1.0  # padding to whole blocks
        for rows, columns, values in parts:
            np.add.at(band.ravel(order="F"), self._index(rows, columns), values)
        self._factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
        if failed:
            raise np.linalg.LinAlgError
        self.pivots: FloatArray = self._factor[0, self._place] ** 2

    @staticmethod
    def cost(pencil: Pencil) -> float:
        width = max(pencil.width, LEAST_WIDTH)
        entries = pencil.size * width
        return entries * (width + 250) / FLOPS if entries <= MAX_FACTOR_ENTRIES else np.inf

    def solve(self, rhs: FloatArray) -> FloatArray:
        padded = np.zeros((self._factor.shape[1], rhs.shape[1]), order="F")
        padded[self._place] = rhs
        solved, _ = lapack.dpbtrs(self._factor, padded, lower=True, overwrite_b=True)
        return np.asarray(solved[self._place])

    def inverse_at(self, rows: IntArray, columns: IntArray) -> FloatArray:
        rows, columns = self._place[rows], self._place[columns]
        block, within = np.divmod(np.minimum(rows, columns), self._width)
        below = np.minimum(np.maximum(rows, columns) - block * self._width, 2 * self._width)
        return self._inverse[block, within, below]

    def _index(self, rows: IntArray, columns: IntArray) -> IntArray:
        rows, columns = self._place[rows], self._place[columns]
        return np.asarray(np.maximum(rows, columns) + np.minimum(rows, columns) * self._width)

    @cached_property
    def _inverse(self) -> FloatArray:
        """The inverse's diagonal blocks and those below them, as blocks x columns x rows.

        Takahashi's recurrence finds them from the last block up, and needs no other entries.
        """
        width, flat = self._width, self._factor.ravel(order="F")
        blocks = self._factor.shape[1] // width
        strides = np.array([width * (width + 1), 1, width]) * flat.itemsize
        diagonal = as_strided(flat, (blocks, width, width), strides)
        below = as_strided(flat[width:], (blocks - 1, width, width), strides)
        in_band = np.triu(np.ones((width, width)))
        inverse = np.zeros((blocks, width, 2 * width + 1))
        inverse[:, :, -1] = np.nan  # stands for every entry further from the diagonal
        for k in reversed(range(blocks)):
            block = lapack.dpotri(diagonal[k], lower=True)[0]
            if k < blocks - 1:
                coupling = blas.dtrsm(1.0, diagonal[k], below[k] * in_band, side=1, lower=True)
                under = blas.dsymm(-1.0, inverse[k + 1, :, :width].T, coupling, lower=True)
                block = blas.dgemm(-1.0, coupling, under, 1.0, block, trans_a=True)
                inverse[k, :, width:-1] = under.T
            inverse[k, :, :width] = block.T
        return inverse

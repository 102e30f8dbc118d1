"""Banded Cholesky, for single grids of few axes."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from numba import float64
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import blas, lapack

from mobydic.arguments import FloatArray, IntArray
from mobydic.compiling import kernel, reads, writes
from mobydic.solvers.cholesky import CALL_FLOPS, FLOPS, MAX_FACTOR_ENTRIES
from mobydic.solvers.pencil import Entries, Pencil, places_in

LEAST_WIDTH = 24  # the inverse takes a Python step for each block of this many unknowns
LEAST_RUN = 2  # blocks
MANY_COLUMNS, BLOCK_FLOPS = 32, 1e6  # from both, a Python step for each block pays
NEGLIGIBLE = 1e-70


class BandedCholesky:
    """LAPACK's banded factorisation. Entry (i, j) is stored at i + j * width, for i >= j."""

    name: ClassVar[str] = "banded Cholesky"

    def __init__(self, pencil: Pencil, parts: list[Entries]) -> None:
        order, width = pencil.band
        self._width = width = max(width, LEAST_WIDTH)
        self._is_reordered = order is not None
        self._place = np.arange(pencil.size) if order is None else places_in(order)
        blocks = -(-pencil.size // width)
        band = np.zeros((width + 1, blocks * width), order="F")
        band[0, pencil.size :] = 1.0  # padding to whole blocks
        for rows, columns, values in parts:
            np.add.at(band.ravel(order="F"), self._index(rows, columns), values)
        self._factor = band
        self._factor_in_place()
        self.pivots: FloatArray = self._factor[0, self._place] ** 2

    @staticmethod
    def cost(pencil: Pencil) -> float:
        return BandedCholesky.cost_of(pencil.size, pencil.width)

    @staticmethod
    def cost_of(size: int, width: int) -> float:
        """Estimate the same for so many unknowns in a band of this width."""
        width = max(width, LEAST_WIDTH)
        entries = size * width
        return entries * (width + 250) / FLOPS if entries <= MAX_FACTOR_ENTRIES else np.inf

    def solve(self, rhs: FloatArray) -> FloatArray:
        if rhs.shape[1] >= MANY_COLUMNS and rhs.shape[1] * self._width**2 >= BLOCK_FLOPS:
            return self._solve_by_blocks(rhs)
        together = rhs.shape[1] >= MANY_COLUMNS
        padded = np.zeros((self._factor.shape[1], rhs.shape[1]), order="C" if together else "F")
        padded[self._place] = rhs
        if together:
            _substitute()(self._factor.T, padded)
        else:
            padded, _ = lapack.dpbtrs(self._factor, padded, lower=True, overwrite_b=True)
        return np.asarray(padded[self._place])

    def inverse_at(self, rows: IntArray, columns: IntArray) -> FloatArray:
        rows, columns = self._place[rows], self._place[columns]
        block, within = np.divmod(np.minimum(rows, columns), self._width)
        below = np.minimum(np.maximum(rows, columns) - block * self._width, 2 * self._width)
        return self._inverse[block, within, below]

    def _solve_by_blocks(self, rhs: FloatArray) -> FloatArray:
        """LAPACK's own solve reads the whole factor again for every column."""
        padded = np.zeros((self._factor.shape[1], rhs.shape[1]))
        padded[self._place] = rhs
        parts = padded.reshape(-1, self._width, rhs.shape[1])
        diagonal, below = self._blocks(0), self._blocks(1)
        least = NEGLIGIBLE * np.abs(rhs).max(axis=0)
        least_entry = NEGLIGIBLE * self._factor[0, self._place].min()

        def substitute(k: int, forward: bool) -> None:
            source = k - 1 if forward else k + 1
            if 0 <= source < len(parts):
                coupling = _flushed(below[min(k, source)], least_entry)
                parts[k] -= blas.dtrmm(1.0, coupling, parts[source].T, side=1, trans_a=forward).T
            own, part = _flushed(diagonal[k], least_entry), _flushed(parts[k], least)
            parts[k] = blas.dtrsm(1.0, own, part.T, side=1, lower=True, trans_a=forward).T

        for k in range(len(parts)):
            substitute(k, forward=True)
        least = NEGLIGIBLE * np.abs(padded).max(axis=0)
        for k in reversed(range(len(parts))):
            substitute(k, forward=False)
        return np.asarray(padded[self._place])

    def _factor_in_place(self) -> None:
        """Factor a run of blocks at a time. Each run starts again at the last one's final block."""
        width, blocks = self._width, self._factor.shape[1] // self._width
        run = max(int(CALL_FLOPS / width**3), LEAST_RUN)
        for first in range(0, max(blocks - 1, 1), run):
            if first:  # L L' is what elimination had left of that block
                block = self._blocks(0)[first]
                lower = np.tril(block)
                np.copyto(block, lower @ lower.T, where=np.tri(width, dtype=bool))
            columns = self._factor[:, first * width : (first + run + 1) * width]
            if lapack.dpbtrf(columns, lower=True, overwrite_ab=True)[1]:
                raise np.linalg.LinAlgError

    def _blocks(self, down: int) -> FloatArray:
        """View the blocks on the diagonal (0) or below it (1). Half of each is not its own."""
        width, flat = self._width, self._factor.ravel(order="F")
        shape = self._factor.shape[1] // width - down, width, width
        strides = np.array([width * (width + 1), 1, width]) * flat.itemsize
        return as_strided(flat[down * width :], shape, strides)

    def _index(self, rows: IntArray, columns: IntArray) -> IntArray:
        if self._is_reordered:
            one, other = self._place[rows], self._place[columns]
            rows, columns = np.maximum(one, other), np.minimum(one, other)
        return np.asarray(rows + columns * self._width)

    @cached_property
    def _inverse(self) -> FloatArray:
        """The inverse's diagonal blocks and those below them, as blocks x columns x rows.

        Takahashi's recurrence finds them from the last block up, and needs no other entries.
        """
        diagonal, below = self._blocks(0), self._blocks(1)
        blocks, width = len(diagonal), self._width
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


@kernel(reads(float64, 2), writes(float64, 2))
def _substitute(factor: FloatArray, x: FloatArray) -> None:
    """Solve in place with a narrow band, for all columns at once so that the loops vectorise."""
    (size, columns), reach = x.shape, factor.shape[1]
    row = np.empty(columns)
    for forward in (True, False):
        for step in range(size):
            i = step if forward else size - 1 - step
            for column in range(columns):
                row[column] = x[i, column]
            for gap in range(1, min(reach, step + 1)):
                j = i - gap if forward else i + gap
                entry, known = factor[min(i, j), gap], x[j]
                for column in range(columns if entry else 0):
                    row[column] -= entry * known[column]
            for column in range(columns):
                x[i, column] = row[column] / factor[i, 0]


def _flushed(values: FloatArray, least: FloatArray | float) -> FloatArray:
    """Drop what has decayed to nothing: arithmetic on subnormal numbers is very slow."""
    return np.where(np.abs(values) < least, 0.0, values)

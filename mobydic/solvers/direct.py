"""Direct solvers: H + lam Q factored by banded, dense or sparse Cholesky.

`Factorisation` deals with the penalty's null space. The three `Cholesky` classes below it factor
the positive definite matrix that is left, and `cheapest` picks one of them by its estimated cost.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import ClassVar, Protocol, cast

import numpy as np
from numba import float64, int64
from numpy.lib.stride_tricks import as_strided
from scipy import sparse
from scipy.linalg import blas, lapack

from mobydic.arguments import FloatArray, IntArray
from mobydic.compiling import kernel, reads, writes
from mobydic.progress import progress
from mobydic.solvers import cost
from mobydic.solvers.dense import (
    WIDE_BAND,
    factor_in_place,
    inverse_from_factor,
    solve_by_factor,
    square_view,
)
from mobydic.solvers.pencil import TINY_LAM, Entries, Pencil, inverse_permutation
from mobydic.threads import interruptibly

LEAST_PIVOT = 1e-11  # against its diagonal entry: five digits survive the cancellation
WHOLE_ERROR = 1e-11  # relative: the most accuracy that `solved_whole` may give up for its speed
MANY_COLUMNS = 32  # right-hand sides, from which LAPACK's banded solve, one at a time, is too slow
NARROW_WIDTH = 8  # of a band, up to which a loop over its entries inverts it faster than BLAS
BLOCK_FLOPS = 1e6  # the work on one block of a band that is worth a Python step
LOOK_UP_WORK = 500.0  # flops that take as long as fetching one entry of a large inverse
NEGLIGIBLE = 1e-70  # relative size of a value that is flushed to 0 before it turns subnormal
SUPERLU_SYMMETRIC = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0.0,
    "options": {"SymmetricMode": True},
}


class Cholesky(Protocol):
    """The factors of a positive definite matrix. Building them raises LinAlgError if it is not."""

    name: ClassVar[str]
    pivots: FloatArray
    """What is left of each diagonal entry once the unknowns before it are eliminated."""

    def __init__(self, pencil: Pencil, parts: list[Entries]) -> None:
        """Factor the sum of `parts`, which are lower triangles within the pencil's pattern."""

    @staticmethod
    def work(pencil: Pencil) -> float:
        """Estimate the flops that factoring takes: infinite if it would not fit in memory."""

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Solve for each column of `rhs`."""


class InvertibleCholesky(Cholesky, Protocol):
    """Factors that also give entries of the inverse."""

    def inverse_at(self, rows: IntArray, columns: IntArray) -> FloatArray:
        """Return the inverse's entries. Outside the pencil's pattern they may be NaN."""


class Factorisation:
    """M = H + lam Q, factored by block elimination as M^-1 = A^-1 + R R'.

    A is M with the anchors pinned at zero. Q is definite there, so A stays well posed however
    large lam is. The null space comes back through the border R = (Z - A^-1 H Z) S^-1/2, where Z
    holds the identified directions and S is the Schur complement of A.

    Building it raises LinAlgError if rounding leaves A or S indefinite.
    """

    def __init__(self, pencil: Pencil, lam: float, method: type[Cholesky]) -> None:
        self.pencil, self.lam = pencil, lam
        penalty = pencil.pinned_penalty.times(lam)
        self.cholesky = method(pencil, [pencil.pinned_gram, penalty, pencil.pins])

        correction = self._solve_pinned(pencil.gram_identified)
        directions = pencil.identified - correction
        # S as a sum of squares, since the usual difference cancels at a small lam.
        data = directions.T @ (pencil.gram @ directions)
        schur = data + lam * (correction.T @ (pencil.penalty.matrix @ correction))
        root = np.linalg.cholesky(schur)
        scaling = np.linalg.inv(root).T
        self.border: FloatArray = directions @ scaling
        """R, with a column for each identified direction."""
        self.penalised_border: FloatArray = -correction @ scaling
        """R without its part in the null space: -A^-1 H Z S^-1/2."""
        pivots = np.append(self.cholesky.pivots, root.diagonal() ** 2)
        self.log_determinant = float(np.log(pivots).sum())
        """log det M, less a constant that does not depend on lam."""

    @property
    def is_accurate(self) -> bool:
        """Whether no pivot has been lost to cancellation, as happens when lam is too small."""
        data, stiffness = self.pencil.diagonals
        enough = self.cholesky.pivots >= LEAST_PIVOT * (data + self.lam * stiffness)
        enough[self.pencil.anchors] = True
        return bool(enough.all())

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Return M^-1 rhs."""
        return self._solve_pinned(rhs) + self.border @ (self.border.T @ rhs)

    def solve_penalised(self, rhs: FloatArray) -> FloatArray:
        """Return M^-1 rhs, less the member of the null space that equals it at the anchors."""
        return self._solve_pinned(rhs) + self.penalised_border @ (self.border.T @ rhs)

    def pinned_inverse_at(self, rows: IntArray, columns: IntArray) -> FloatArray:
        """Return entries of A^-1, or NaN for those that the factor's band does not reach."""
        return cast(InvertibleCholesky, self.cholesky).inverse_at(rows, columns)

    def dof(self) -> float:
        """Return the trace of M^-1 H. The method must be one of `INVERTIBLE`."""
        rows, columns, values = self.pencil.pinned_gram
        products = values * self.pinned_inverse_at(rows, columns)
        pinned = 2 * products.sum() - products[rows == columns].sum()
        return float(pinned + np.sum(self.border * (self.pencil.gram @ self.border)))

    def quadratic_forms(self, rows: sparse.csr_array) -> FloatArray:
        """Return g' M^-1 g for each row g. The method must be one of `INVERTIBLE`."""
        counts, size = np.diff(rows.indptr), self.pencil.size
        if isinstance(self.cholesky, DenseCholesky):  # for few rows, solving beats inverting
            inverting = 2 * cost.dense_elimination(size) + LOOK_UP_WORK * (counts**2.0).sum()
            if 2 * len(counts) * size**2 < inverting and len(counts) <= size:
                vectors = rows.toarray().T
                return np.asarray(np.einsum("ij,ij->j", vectors, self.solve(vectors)))
        # Pad the rows' entries to one length, so that all rows are handled at once.
        within = np.arange(counts.max(initial=0))
        present = within < counts[:, None]
        entries = np.minimum(rows.indptr[:-1, None] + within * present, rows.nnz - 1)
        columns = rows.indices[entries]
        values = rows.data[entries] * (present & ~np.isin(columns, self.pencil.anchors))
        forms = np.square(rows @ self.border).sum(axis=1)
        for i in within:
            forms += values[:, i] * np.sum(
                values * self.pinned_inverse_at(columns[:, [i]], columns), axis=1
            )
        for row in np.flatnonzero(np.isnan(forms)):  # it reaches outside the band
            vector = rows[[row]].toarray().T
            forms[row] = np.sum(vector * self.solve(vector))
        return np.asarray(forms)

    def _solve_pinned(self, rhs: FloatArray) -> FloatArray:
        if not rhs.size:
            return rhs
        solution = self.cholesky.solve(rhs)
        solution[self.pencil.anchors] = 0.0
        return solution


def factorise(pencil: Pencil, lam: float, method: type[Cholesky]) -> Factorisation:
    """Factor at `lam` or, if that is lost in rounding, at the least larger lam that is not."""
    with suppress(np.linalg.LinAlgError):
        factorisation = Factorisation(pencil, lam, method)
        if lam >= TINY_LAM * pencil.balance or factorisation.is_accurate:
            return factorisation
    while lam < pencil.balance:
        lam = max(10 * lam, TINY_LAM * pencil.balance)
        with suppress(np.linalg.LinAlgError):
            return Factorisation(pencil, lam, method)
    raise pencil.failure(method.name)


def solved_whole(
    pencil: Pencil, lam: float, rhs: FloatArray, method: type[Cholesky]
) -> FloatArray | None:
    """Return M^-1 rhs from the factors of M = H + lam Q itself, or None if they are not accurate.

    In a small fit, setting the null space N apart takes longer than the rest. Most often it is not
    needed, and a system with a known answer tells: since Q N = 0, M^-1 H N must give back N. That
    fails if lam Q has rounded H away, or if the data leave a direction of N unidentified.
    """
    try:
        factors = method(pencil, [pencil.lower_gram, pencil.penalty.lower.times(lam)])
    except np.linalg.LinAlgError:
        return None
    if (known := pencil.penalty.null_space).size:
        images = pencil.gram @ known
    else:  # any weights will do
        images = pencil.apply(lam, known := np.ones((pencil.size, 1)))
    found, columns = factors.solve(np.concatenate([rhs, images], axis=1)), rhs.shape[1]
    error = np.abs(found[:, columns:] - known).max()
    if error <= WHOLE_ERROR * np.abs(known).max() and np.isfinite(found).all():
        return found[:, :columns]
    return None


class BandedCholesky:
    """LAPACK's banded factorisation L L', for single grids of few axes.

    Entry (i, j) of L is stored at i + j * width, for i >= j. Cut into square blocks as wide as
    the band, L is block bidiagonal.
    """

    name: ClassVar[str] = "banded Cholesky"

    def __init__(self, pencil: Pencil, parts: list[Entries]) -> None:
        order, self._filled_width = pencil.band
        self._width = width = max(self._filled_width, cost.MIN_BAND_WIDTH)
        self._is_reordered = order is not None
        self._place = np.arange(pencil.size) if order is None else inverse_permutation(order)
        blocks = -(-pencil.size // width)
        band = np.zeros((width + 1, blocks * width), order="F")
        band[0, pencil.size :] = 1.0  # padding to whole blocks
        for rows, columns, values in parts:
            np.add.at(band.ravel(order="F"), self._index(rows, columns), values)
        self._factor = band
        self._factor_in_place()
        self.pivots: FloatArray = self._factor[0, self._place] ** 2

    @staticmethod
    def work(pencil: Pencil) -> float:
        return cost.banded_cholesky(pencil.size, pencil.width)

    def solve(self, rhs: FloatArray) -> FloatArray:
        """LAPACK's solve reads the whole factor again for each column, so many go another way."""
        columns = rhs.shape[1]
        padded = np.zeros(
            (self._factor.shape[1], columns), order="F" if columns < MANY_COLUMNS else "C"
        )
        padded[self._place] = rhs
        if columns < MANY_COLUMNS:
            padded, _ = lapack.dpbtrs(self._factor, padded, lower=True, overwrite_b=True)
        elif columns * self._width**2 < BLOCK_FLOPS:
            _substitute()(self._factor.T, padded)
        else:
            self._substitute_by_blocks(padded)
        return np.asarray(padded[self._place])

    def inverse_at(self, rows: IntArray, columns: IntArray) -> FloatArray:
        rows, columns = self._place[rows], self._place[columns]
        rows, columns = np.maximum(rows, columns), np.minimum(rows, columns)
        return np.where(rows - columns <= self._width, self._inverse[rows, columns], np.nan)

    def _substitute_by_blocks(self, x: FloatArray) -> None:
        """Solve L L' y = x in place, with triangular BLAS on one block at a time."""
        parts = x.reshape(-1, self._width, x.shape[1])
        diagonal, below = self._blocks(0), self._blocks(1)
        least_entry = NEGLIGIBLE * self._factor[0, self._place].min()
        for forward in (True, False):
            least = NEGLIGIBLE * np.abs(x).max(axis=0)
            for k in range(len(parts)) if forward else reversed(range(len(parts))):
                done = k - 1 if forward else k + 1
                if 0 <= done < len(parts):
                    link = _flushed(below[min(k, done)], least_entry)
                    parts[k] -= blas.dtrmm(1.0, link, parts[done].T, side=1, trans_a=forward).T
                own, part = _flushed(diagonal[k], least_entry), _flushed(parts[k], least)
                parts[k] = blas.dtrsm(1.0, own, part.T, side=1, lower=True, trans_a=forward).T

    def _factor_in_place(self) -> None:
        """Factor a run of blocks at a time. Each run starts again at the last one's final block."""
        width, blocks = self._width, self._factor.shape[1] // self._width
        if width >= WIDE_BAND:
            factor_in_place(self._square, width)
            return
        run = max(int(cost.UNINTERRUPTED_WORK / width**3), 2)
        with progress("Factoring", blocks) as report:
            for first in range(0, max(blocks - 1, 1), run):
                if first:  # L L' is what elimination had left of that block
                    block = self._blocks(0)[first]
                    lower = np.tril(block)
                    np.copyto(block, lower @ lower.T, where=np.tri(width, dtype=bool))
                columns = self._factor[:, first * width : (first + run + 1) * width]
                if lapack.dpbtrf(columns, lower=True, overwrite_ab=True)[1]:
                    raise np.linalg.LinAlgError
                report(run)

    def _blocks(self, down: int) -> FloatArray:
        """View the blocks on the diagonal (0) or below it (1). Only a triangle of each is valid."""
        width, flat = self._width, self._factor.ravel(order="F")
        shape = self._factor.shape[1] // width - down, width, width
        strides = np.array([width * (width + 1), 1, width]) * flat.itemsize
        return as_strided(flat[down * width :], shape, strides)

    def _index(self, rows: IntArray, columns: IntArray) -> IntArray:
        if self._is_reordered:
            one, other = self._place[rows], self._place[columns]
            rows, columns = np.maximum(one, other), np.minimum(one, other)
        return np.asarray(rows + columns * self._width)

    @property
    def _square(self) -> FloatArray:
        return square_view(self._factor.ravel(order="F"), len(self._place), self._width)

    @cached_property
    def _inverse(self) -> FloatArray:
        if self._filled_width > NARROW_WIDTH:
            return inverse_from_factor(self._square, self._width)
        band = np.zeros(self._factor.T.shape)
        _invert_narrow()(self._factor.T, self._filled_width, band)
        return square_view(band.ravel(), len(self._place), self._width)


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
                if entry:
                    for column in range(columns):
                        row[column] -= entry * known[column]
            for column in range(columns):
                x[i, column] = row[column] / factor[i, 0]


@kernel(reads(float64, 2), int64, writes(float64, 2))
def _invert_narrow(factor: FloatArray, filled: int, inverse: FloatArray) -> None:
    """Fill in the band of S = (L L')^-1 by Takahashi's recurrence, one entry at a time.

    Both arrays hold entry (i + gap, i) at [i, gap], and L is 0 past a gap of `filled`. Since
    L' S = L^-1, S[i, j] = ((i == j) / L[i, i] - sum over k > i of L[k, i] S[k, j]) / L[i, i].
    """
    size, reach = factor.shape
    for i in range(size - 1, -1, -1):
        for gap in range(min(reach, size - i) - 1, -1, -1):
            total = 0.0 if gap else 1 / factor[i, 0]
            for k in range(1, min(filled + 1, size - i)):
                total -= factor[i, k] * inverse[i + min(k, gap), abs(k - gap)]
            inverse[i, gap] = total / factor[i, 0]


def _flushed(values: FloatArray, least: FloatArray | float) -> FloatArray:
    """Drop what has decayed to nothing: arithmetic on subnormal numbers is very slow."""
    return np.where(np.abs(values) < least, 0.0, values)


class DenseCholesky:
    """LAPACK's dense factorisation, for sums of terms and grids of many axes."""

    name: ClassVar[str] = "dense Cholesky"

    def __init__(self, pencil: Pencil, parts: list[Entries]) -> None:
        matrix = np.zeros((pencil.size, pencil.size), order="F")
        for rows, columns, values in parts:
            np.add.at(matrix.ravel(order="F"), rows + columns * pencil.size, values)
        self._factor = factor_in_place(matrix)
        self.pivots: FloatArray = self._factor.diagonal() ** 2

    @staticmethod
    def work(pencil: Pencil) -> float:
        return cost.dense_cholesky(pencil.size)

    def solve(self, rhs: FloatArray) -> FloatArray:
        return solve_by_factor(self._factor, rhs)

    def inverse_at(self, rows: IntArray, columns: IntArray) -> FloatArray:
        return self._inverse[np.maximum(rows, columns), np.minimum(rows, columns)]

    @cached_property
    def _inverse(self) -> FloatArray:
        return inverse_from_factor(self._factor)


class SuperLU:
    """Sparse elimination in minimum-degree order, for grids whose band is wide but mostly empty.

    SciPy has no sparse Cholesky, so this is SuperLU in its symmetric mode, without pivoting.
    """

    name: ClassVar[str] = "SuperLU"

    def __init__(self, pencil: Pencil, parts: list[Entries]) -> None:
        matrix = Entries.joined(parts).mirrored(pencil.size).tocsc()
        try:
            self._factor = interruptibly(
                lambda: sparse.linalg.splu(matrix, **SUPERLU_SYMMETRIC),
                cost.superlu_at_least(matrix.nnz),
            )
        except RuntimeError as error:
            raise np.linalg.LinAlgError from error
        self.pivots: FloatArray = self._factor.U.diagonal()[self._factor.perm_c]
        if not (self.pivots > 0).all():
            raise np.linalg.LinAlgError

    @staticmethod
    def work(pencil: Pencil) -> float:
        return cost.superlu_on_grid(pencil.size, pencil.width)

    def solve(self, rhs: FloatArray) -> FloatArray:
        return np.asarray(self._factor.solve(rhs))

    def column_lengths(self) -> IntArray:
        """Return the number of entries in each column of the lower factor."""
        return np.diff(self._factor.L.indptr).astype(np.int64)


INVERTIBLE: tuple[type[Cholesky], ...] = (BandedCholesky, DenseCholesky)
METHODS: tuple[type[Cholesky], ...] = (*INVERTIBLE, SuperLU)


def cheapest(pencil: Pencil, methods: Iterable[type[Cholesky]] = METHODS) -> type[Cholesky]:
    """Return the method with the least estimated work, which may still be infinite."""
    return min(methods, key=lambda method: method.work(pencil))

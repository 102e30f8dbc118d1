"""The linear systems of the native back end, P + B'DB, for a diagonal D that changes each step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import ConvergenceError
from mobydic.solvers import cost
from mobydic.solvers.dense import (
    divide_by_transpose,
    factor_in_place,
    solve_by_factor,
    subtract_square,
)
from mobydic.solvers.direct import DenseCholesky, cheapest
from mobydic.solvers.kernels import SymmetricMatrix
from mobydic.solvers.pencil import Entries, Penalty, Pencil
from mobydic.solvers.qp import condensed
from mobydic.solvers.qp.program import QuadraticProgram
from mobydic.solvers.two_grid import TwoGrid, TwoGridPlan, TwoGridSystems

Solve = Callable[[FloatArray], FloatArray]

FILLED = 0.02  # of a Hessian's entries: with this many, any sparse factor is all but dense
CROWDED_ROW = 40  # the mean entries a row that it must have too, more than a table's stencil
MOST_PAIRS = 10**8  # of entries that share a row of B. Their products are stored, in some GB
QUICK_SIZE = 1500  # unknowns, up to which even a dense factorisation is quick
SMALL_SIZE = 150  # unknowns, up to which sparse matrices cost more to handle than they save
FIRST_SHIFT, MOST_SHIFT = 1e-15, 1e-8  # relative additions to the diagonal, against rounding
CONDENSED_SIZE = 2500  # unknowns of a dense system, from which iterating can beat factoring it
TIED_SHARE = 0.4  # of the unknowns of a large dense system, from which condensing it pays
USUAL_BEARABLE = 1e-2  # the relative error of a condensed solve, unless the caller says otherwise
STEP_TOLERANCE = 1e-3  # of an iterated step. Each starts from the true residual, so errors shrink


def suits_lapack(program: QuadraticProgram) -> bool:
    """Tell whether a dense or banded factorisation is about as quick as any sparse one."""
    size, lengths = len(program.linear), np.diff(program.rows.indptr).astype(float)
    if lengths @ lengths > MOST_PAIRS:
        return False
    if size <= QUICK_SIZE or _is_dense(program.hessian):
        return True
    # A long row fills B' B in, and an unknown that is tied to most others leaves no band.
    longest = max(lengths.max(initial=0), np.diff(program.hessian.indptr).max())
    return bool(longest < size / 4 and lengths @ lengths < 100 * (size + len(lengths)))


class NewtonSystems(ABC):
    """The Hessian P and the rows B, ready to be solved with any D."""

    work: float
    """The flops of a factorisation of the whole matrix, if one is made for each D."""
    tolerance = 0.0
    """The relative error of a solve, apart from rounding."""

    def __init__(self, hessian: sparse.csr_array, rows: sparse.csr_array) -> None:
        self.diagonal = hessian.diagonal()
        self.squares = rows.power(2)
        """B with its entries squared."""
        self.report: Callable[[float], object] = lambda count: None
        """Is told of each D, which is where the time goes."""
        self.bearable = USUAL_BEARABLE
        """The relative error that the next step can bear. Condensing stops at that."""

    @abstractmethod
    def factor(self, weights: FloatArray) -> Solve:
        """Prepare to solve with D = diag(weights), or raise LinAlgError."""

    @property
    def has_stalled(self) -> bool:
        """Whether a solve with the last D fell short. Later ones are then exact."""
        return False

    def error_after(self, step: FloatArray) -> float:
        """Estimate the largest error in a step that a solve gave."""
        return self.tolerance * float(np.abs(step).max())


class IteratedSystems(NewtonSystems):
    """Conjugate gradients (see `two_grid`). A solve raises `ConvergenceError` if it is slow."""

    work, tolerance = 0.0, STEP_TOLERANCE

    def __init__(
        self, hessian: sparse.csr_array, rows: sparse.csr_array, plan: TwoGridPlan
    ) -> None:
        super().__init__(hessian, rows)
        self._systems = TwoGridSystems(hessian, rows, plan)

    def factor(self, weights: FloatArray) -> Solve:
        cycle = TwoGrid(self._systems, weights)
        self.report(1)
        return lambda rhs: cycle.solve(rhs[:, None], self.tolerance)[:, 0]


class FactoredSystems(NewtonSystems):
    """A Cholesky factorisation for each D: of the whole matrix, or of a part (see `condensed`)."""

    def __init__(self, hessian: sparse.csr_array, rows: sparse.csr_array) -> None:
        super().__init__(hessian, rows)
        lengths = np.diff(rows.indptr).astype(float)
        if lengths @ lengths > MOST_PAIRS or (method := _method_for(hessian, rows)).work == np.inf:
            raise ConvergenceError("The program is too large for the native solver to factor")
        self._method, self.work = method, method.work
        pairs, self._owners = _pairs(rows)
        each = np.arange(len(self.diagonal))
        self._places = np.append(pairs.rows, each), np.append(pairs.columns, each)
        self._products = pairs.values
        self._column_squares = self.squares.T
        self._shift = FIRST_SHIFT

    def factor(self, weights: FloatArray) -> Solve:
        """Factor with D = diag(weights), adding as little to the diagonal as rounding allows."""
        diagonal = self.diagonal + self._column_squares @ weights
        values = self._products * weights[self._owners]
        while self._shift < MOST_SHIFT:
            shifts = np.where(diagonal > 0, self._shift * diagonal, 1.0)
            with suppress(np.linalg.LinAlgError):
                addition = Entries(*self._places, np.append(values, shifts))
                solve = self._method.factor(addition, self.bearable)
                self.tolerance = self._method.tolerance
                self.report(1)
                return solve
            self._shift *= 30
        raise np.linalg.LinAlgError

    @property
    def has_stalled(self) -> bool:
        return self._method.has_stalled


def _pairs(rows: sparse.csr_array) -> tuple[Entries, IntArray]:
    """Return the lower triangle of each row's outer product, and the row of each entry."""
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    partners = np.arange(rows.nnz) - rows.indptr[owners] + 1  # an entry, and those before it
    first = np.repeat(np.arange(rows.nnz), partners)
    second = first - (np.arange(len(first)) - np.repeat(np.cumsum(partners) - partners, partners))
    one, other = rows.indices[first].astype(np.int64), rows.indices[second].astype(np.int64)
    values = rows.data[first] * rows.data[second]
    return Entries(np.maximum(one, other), np.minimum(one, other), values), owners[first]


def _method_for(hessian: sparse.csr_array, rows: sparse.csr_array) -> "SparseSystem | DenseSystem":
    if _is_dense(hessian):
        return DenseSystem(hessian, rows)
    system = SparseSystem(hessian, rows)
    if system.method is DenseCholesky and system.work < np.inf:
        return DenseSystem(hessian, rows)
    return system


def _is_dense(hessian: sparse.csr_array) -> bool:
    size = hessian.shape[0]
    crowded = hessian.nnz > max(FILLED * size**2, CROWDED_ROW * size)
    return bool(size <= SMALL_SIZE or (crowded and size**2 <= cost.MAX_FACTOR_ENTRIES))


class SparseSystem:
    """The same banded or sparse factorisations as an unconstrained fit uses."""

    tolerance, has_stalled = 0.0, False

    def __init__(self, hessian: sparse.csr_array, rows: sparse.csr_array) -> None:
        pattern = abs(rows)
        self._pencil = Pencil(
            hessian, Penalty.without_null_space(sparse.csr_array(pattern.T @ pattern))
        )
        self._lower = Entries.below(hessian)
        self.method = cheapest(self._pencil)
        self.work = self.method.work(self._pencil)

    def factor(self, addition: Entries, bearable: float) -> Solve:
        cholesky = self.method(self._pencil, [self._lower, addition])
        return lambda rhs: cholesky.solve(rhs[:, None])[:, 0]


class DenseSystem:
    """Dense Cholesky on a Schur complement of P.

    B'DB leaves alone the unknowns that no row reads, so those are eliminated once and not at every
    step. With u for those and r for the rest, each step factors P_rr - P_ru P_uu^-1 P_ur + B'DB.
    """

    def __init__(self, hessian: sparse.csr_array, rows: sparse.csr_array) -> None:
        read = np.bincount(rows.indices, minlength=rows.shape[1]) > 0
        if not read.any():  # LAPACK needs something left to factor
            read[:] = True
        self._read, self._unread = np.flatnonzero(read), np.flatnonzero(~read)
        self._place = np.where(read, np.cumsum(read) - 1, -1)
        self.work = cost.dense_elimination(len(self._read))
        indices, starts = sparse.safely_cast_index_arrays(hessian, np.int32)  # as kernels take them
        self._hessian = sparse.csr_array((hessian.data, indices, starts), hessian.shape)
        self._factor = np.empty((len(self._read),) * 2, order="F")  # untouched until it is used
        self.tolerance = 0.0
        self._condensed: condensed.Condensed | None = None
        self._may_condense = len(self._read) >= CONDENSED_SIZE and not self._unread.size

    @property
    def has_stalled(self) -> bool:
        return self._condensed is not None and self._condensed.has_stalled

    def factor(self, addition: Entries, bearable: float) -> Solve:
        if self.has_stalled:
            self._may_condense = False
        self._condensed, self.tolerance = None, 0.0
        if self._may_condense:
            on_rows = addition.mirrored(len(self._read))
            tied = condensed.tied_unknowns(self._symmetric.diagonal, on_rows)
            if TIED_SHARE <= tied.mean() < 1:
                self.tolerance = min(bearable, condensed.LOOSEST)
                self._condensed = condensed.Condensed(
                    self._hessian, self._symmetric, on_rows, tied, self.tolerance
                )
                return self._condensed.solve
        rows, columns, values = addition.where(self._place[addition.rows] >= 0)
        self._factor[:] = self._schur
        np.add.at(self._factor, (self._place[rows], self._place[columns]), values)
        self._factor = factor_in_place(self._factor)
        return self._solve

    @cached_property
    def _symmetric(self) -> SymmetricMatrix:
        return SymmetricMatrix.sum(self._hessian, 0.0, sparse.csr_array(self._hessian.shape))

    @cached_property
    def _schur(self) -> FloatArray:
        """The Schur complement, made on first use. Making it eliminates the unread unknowns."""
        hessian, read, unread = self._hessian, self._read, self._unread
        # Symmetric blocks, transposed, are in the order that LAPACK wants.
        if not unread.size:
            return np.asarray(hessian.toarray().T)
        block = hessian[unread][:, unread].toarray().T
        block[np.diag_indices_from(block)] *= 1 + 1e-13  # it may be only semidefinite
        self._root = factor_in_place(block)
        on_read = hessian[:, read]
        schur, self._coupling = on_read[read].toarray().T, on_read[unread].toarray().T
        divide_by_transpose(self._coupling, self._root)
        subtract_square(schur, self._coupling)
        return np.asarray(schur)

    def _solve(self, rhs: FloatArray) -> FloatArray:
        x, rest = np.empty_like(rhs), rhs[self._read]
        if self._unread.size:
            half = blas.dtrsv(self._root, rhs[self._unread], lower=1)
            rest = rest - self._coupling @ half
        x[self._read] = rest = solve_by_factor(self._factor, rest)
        if self._unread.size:
            x[self._unread] = blas.dtrsv(self._root, half - rest @ self._coupling, lower=1, trans=1)
        return x

"""The linear systems of the native method, P + B' D B, for a diagonal D that changes each step."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import ConvergenceError
from mobydic.solvers.cholesky import FLOPS, MAX_FACTOR_ENTRIES
from mobydic.solvers.dense import DenseCholesky, factor_in_place
from mobydic.solvers.direct import cheapest
from mobydic.solvers.pencil import Entries, Penalty, Pencil
from mobydic.solvers.qp.program import QuadraticProgram

Solve = Callable[[FloatArray], FloatArray]

FILLED = 0.02  # of a Hessian's entries: with this many, any sparse factor is all but dense
MOST_PAIRS = 10**8  # of entries within rows
QUICK = 1500  # unknowns that even a dense factorisation takes in its stride
SMALL = 150  # unknowns; below this, sparse matrices cost more to handle than they save


def suits_lapack(program: QuadraticProgram) -> bool:
    """Tell whether a dense or banded factorisation is about as quick as any sparse one."""
    size, lengths = len(program.linear), np.diff(program.rows.indptr).astype(float)
    if lengths @ lengths > MOST_PAIRS:
        return False
    if size <= QUICK or _is_dense(program.hessian):
        return True
    # A long row fills B' B in, and an unknown that is tied to most others leaves no band.
    longest = max(lengths.max(initial=0), np.diff(program.hessian.indptr).max())
    return bool(longest < size / 4 and lengths @ lengths < 100 * (size + len(lengths)))


class NewtonSystems:
    """The Hessian P and the rows B, ready to be factored with any D."""

    def __init__(self, hessian: sparse.csr_array, rows: sparse.csr_array) -> None:
        lengths = np.diff(rows.indptr).astype(float)
        if lengths @ lengths > MOST_PAIRS or (method := _method_for(hessian, rows)).cost == np.inf:
            raise ConvergenceError("The program is too large for the native solver to factor")
        self._method = method
        self.cost, self.diagonal = self._method.cost, hessian.diagonal()
        pairs, self._owners = _pairs(rows)
        each = np.arange(len(self.diagonal))
        self._places = np.append(pairs.rows, each), np.append(pairs.columns, each)
        self._products, self.squares = pairs.values, rows.power(2)
        self._column_squares = self.squares.T
        self._shift = 1e-15  # of the diagonal
        self.report: Callable[[float], object] = lambda count: None
        """Is told of each factorisation, which is where the time goes."""

    def factor(self, stiffness: FloatArray) -> Solve:
        """Factor with D = diag(stiffness), shifted by as little as rounding allows."""
        diagonal = self.diagonal + self._column_squares @ stiffness
        values = self._products * stiffness[self._owners]
        while self._shift < 1e-8:
            shifts = np.where(diagonal > 0, self._shift * diagonal, 1.0)
            with suppress(np.linalg.LinAlgError):
                solve = self._method.factor(Entries(*self._places, np.append(values, shifts)))
                self.report(1)
                return solve
            self._shift *= 30
        raise np.linalg.LinAlgError


def _pairs(rows: sparse.csr_array) -> tuple[Entries, IntArray]:
    """Return the lower triangle of each row's outer product, and the row of each entry."""
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    partners = np.arange(rows.nnz) - rows.indptr[owners] + 1  # an entry, and those before it
    first = np.repeat(np.arange(rows.nnz), partners)
    second = first - (np.arange(len(first)) - np.repeat(np.cumsum(partners) - partners, partners))
    one, other = rows.indices[first].astype(np.int64), rows.indices[second].astype(np.int64)
    values = rows.data[first] * rows.data[second]
    return Entries(np.maximum(one, other), np.minimum(one, other), values), owners[first]


def _method_for(hessian: sparse.csr_array, rows: sparse.csr_array) -> "Patterned | Condensed":
    if _is_dense(hessian):
        return Condensed(hessian, rows)
    patterned = Patterned(hessian, rows)
    dense = patterned.method is DenseCholesky and patterned.cost < np.inf
    return Condensed(hessian, rows) if dense else patterned


def _is_dense(hessian: sparse.csr_array) -> bool:
    size = hessian.shape[0]
    crowded = hessian.nnz > max(FILLED * size**2, 40 * size)
    return bool(size <= SMALL or (crowded and size**2 <= MAX_FACTOR_ENTRIES))


class Patterned:
    """The same banded or sparse factorisations as an unconstrained fit uses."""

    def __init__(self, hessian: sparse.csr_array, rows: sparse.csr_array) -> None:
        pattern = abs(rows)
        self._pencil = Pencil(
            hessian, Penalty.with_nothing_free(sparse.csr_array(pattern.T @ pattern))
        )
        self._lower = Entries.below(hessian)
        self.method = cheapest(self._pencil)
        self.cost = self.method.cost(self._pencil)

    def factor(self, addition: Entries) -> Solve:
        cholesky = self.method(self._pencil, [self._lower, addition])
        return lambda rhs: cholesky.solve(rhs[:, None])[:, 0]


class Condensed:
    """Dense Cholesky. The unknowns that no row reads are eliminated once, not at every step."""

    def __init__(self, hessian: sparse.csr_array, rows: sparse.csr_array) -> None:
        read = np.bincount(rows.indices, minlength=rows.shape[1]) > 0
        read |= not read.any()
        self._read, self._idle = np.flatnonzero(read), np.flatnonzero(~read)
        self._place = np.where(read, np.cumsum(read) - 1, -1)
        self.cost = len(self._read) ** 3 / 3 / FLOPS
        # Symmetric blocks, transposed, are in the order that LAPACK wants.
        ordered = hessian[:, self._read] if self._idle.size else hessian
        self._schur = (ordered[self._read] if self._idle.size else ordered).toarray().T
        if self._idle.size:
            block = hessian[self._idle][:, self._idle].toarray().T
            block[np.diag_indices_from(block)] *= 1 + 1e-13
            self._root = factor_in_place(block)
            coupling = ordered[self._idle].toarray().T
            self._coupling = blas.dtrsm(1.0, self._root, coupling, side=1, lower=1, trans_a=1)
            self._schur = blas.dsyrk(-1.0, self._coupling, 1.0, self._schur, lower=1, overwrite_c=1)
        self._work = np.empty_like(self._schur)

    def factor(self, addition: Entries) -> Solve:
        rows, columns, values = addition.where(self._place[addition.rows] >= 0)
        self._work[:] = self._schur
        np.add.at(self._work, (self._place[rows], self._place[columns]), values)
        self._work = factor_in_place(self._work)
        return self._solve

    def _solve(self, rhs: FloatArray) -> FloatArray:
        x, rest = np.empty_like(rhs), rhs[self._read]
        if self._idle.size:
            half = blas.dtrsv(self._root, rhs[self._idle], lower=1)
            rest = rest - self._coupling @ half
        rest = blas.dtrsv(self._work, blas.dtrsv(self._work, rest, lower=1), lower=1, trans=1)
        x[self._read] = rest
        if self._idle.size:
            x[self._idle] = blas.dtrsv(self._root, half - rest @ self._coupling, lower=1, trans=1)
        return x

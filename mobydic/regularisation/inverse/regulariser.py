"""The matrix L of the penalty |L x|^2: its null space, and solves with Q = L'L."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import FloatArray, whole_number
from mobydic.errors import InputError, TooLargeError
from mobydic.regularisation.inverse.matrices import (
    Matrix,
    as_sparse,
    checked_columns,
    checked_matrix,
    require_room,
    svd,
)
from mobydic.solvers import Penalty, Pencil
from mobydic.solvers.direct import Cholesky, cheapest
from mobydic.solvers.pencil import Entries

EPSILON = float(np.finfo(np.float64).eps)
VANISHING = 1e-12  # of L's largest entry: a unit vector with a smaller image is in the null space
NEARLY_VANISHING = 1e-9  # the same for a null space that the user has computed
SHIFT = 1e-13  # of Q's largest diagonal entry: just enough to factor it for inverse iteration
LARGEST_NULL_SPACE = 512  # dimensions that are searched for
POLYNOMIALS = 4  # up to cubics: the null spaces of the usual differences
NEEDS_NULL_SPACE = (
    "L's null space could not be resolved. Give columns that span all of it as null_space"
)


@dataclass(frozen=True, eq=False)
class Regulariser:
    """L, with n columns, and orthonormal columns that span its null space if those are known."""

    matrix: sparse.csr_array
    known_null_space: FloatArray | None = None

    @classmethod
    def of(cls, L: Any, null_space: Any, size: int) -> Self:
        """Read a matrix, one row, the order of a difference, or None for the identity."""
        basis = None
        if L is None or np.isscalar(L):
            order = whole_number(L or 0, "L, as an order of differences,", most=size - 1)
            matrix = sparse.eye_array(size, format="csr")
            for _ in range(order):
                matrix = matrix[1:] - matrix[:-1]
            if 0 < order <= POLYNOMIALS:
                basis = linalg.qr(_polynomials(size, order), mode="economic")[0]
        else:
            matrix = as_sparse(checked_matrix(L, "L"), "L")
            matrix = sparse.csr_array(matrix.T) if np.ndim(L) == 1 else matrix
        if matrix.shape[1] != size:
            raise InputError(f"L has {matrix.shape[1]} columns but A has {size}")
        if null_space is None:
            return cls(matrix, basis)
        basis = linalg.orth(checked_columns(null_space, "null_space", size))
        if np.abs(matrix @ basis).max(initial=0.0) > NEARLY_VANISHING * abs(matrix).max():
            raise InputError("L @ null_space must be zero")
        return cls(matrix, basis)

    def on_scaled(self, scales: FloatArray) -> Self:
        """Return the regulariser that penalises `scales * x`."""
        basis = self.known_null_space
        if basis is not None:
            basis = linalg.orth(basis / scales[:, None])
        return type(self)(sparse.csr_array(self.matrix * scales), basis)

    def with_intercept(self) -> Self:
        """Append an unknown that costs nothing."""
        own, basis = self.matrix, self.known_null_space
        matrix = sparse.csr_array((own.data, own.indices, own.indptr), np.add(own.shape, (0, 1)))
        return type(self)(matrix, None if basis is None else linalg.block_diag(basis, 1.0))

    @cached_property
    def square(self) -> sparse.csr_array:
        """Q = L'L."""
        return sparse.csr_array(self.matrix.T @ self.matrix)

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether Q is diagonal, since no row of L reads two unknowns."""
        return bool(np.diff(self.matrix.indptr).max() <= 1)

    @cached_property
    def penalty(self) -> Penalty:
        """Q with its null space, found with no dense decomposition."""
        basis = self._unread if self.is_diagonal else self.known_null_space
        basis = self._search_null_space() if basis is None else basis
        return Penalty(self.square, basis, basis.T)

    @cached_property
    def standard_form(self) -> tuple[Matrix, FloatArray]:
        """L's pseudo-inverse T and null space N: x = T z + N c has the penalty |z|^2."""
        size = self.matrix.shape[1]
        if self.is_diagonal:
            read = np.flatnonzero(self._diagonal > 0)  # each gives T a column with one entry
            columns = np.sqrt(self._inverse_diagonal[read]), read, np.arange(len(read) + 1)
            return sparse.csc_array(columns, (size, len(read))), self._unread
        require_room(max(self.matrix.shape), size, "Decomposing L")
        _, values, right = svd(self.matrix.toarray(), is_full=self.matrix.shape[0] < size)
        rank = np.count_nonzero(values > size * EPSILON * values[0])
        return right[:rank].T / values[:rank], right[rank:].T

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Return an x with Q x = rhs, for a right-hand side that has no part in the null space."""
        if self.is_diagonal:
            return rhs if self._is_identity else rhs * self._inverse_diagonal
        x = self._solve_pinned(rhs)
        return x + self._solve_pinned(rhs - self.apply(x))  # Q's factor has half of L's digits

    def apply(self, x: FloatArray) -> FloatArray:
        """Return Q x."""
        if self._is_identity:
            return x
        if self.is_diagonal:
            return np.asarray(x * self._diagonal)
        return np.asarray(self._transposed @ (self.matrix @ x))

    def norm(self, x: FloatArray) -> float:
        """Return |L x|."""
        image = x if self._is_identity else self.matrix @ x
        return float(np.sqrt(image @ image))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached values, since SuperLU's factors cannot be copied."""
        return {"matrix": self.matrix, "known_null_space": self.known_null_space}

    def _solve_pinned(self, rhs: FloatArray) -> FloatArray:
        pencil, factors = self._pinned
        x = factors.solve(rhs[:, None])[:, 0]
        x[pencil.anchors] = 0.0
        return x

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return self.matrix.T.tocsr()

    @cached_property
    def _diagonal(self) -> FloatArray:
        own = self.matrix
        return np.bincount(own.indices, own.data**2, own.shape[1]).astype(np.float64)

    @cached_property
    def _is_identity(self) -> bool:
        return self.is_diagonal and bool((self._diagonal == 1).all())

    @cached_property
    def _inverse_diagonal(self) -> FloatArray:
        return np.asarray(1 / np.where(self._diagonal > 0, self._diagonal, np.inf))

    @cached_property
    def _unread(self) -> FloatArray:
        """The unit vectors of the unknowns that L does not read."""
        unread = np.flatnonzero(self._diagonal == 0)
        require_room(len(self._diagonal), len(unread), "L's null space")
        return (np.arange(len(self._diagonal))[:, None] == unread).astype(np.float64)

    @cached_property
    def _pinned(self) -> tuple[Pencil, Cholesky]:
        pencil = Pencil(sparse.eye_array(len(self._diagonal), format="csr"), self.penalty)
        return pencil, _factor(pencil, [pencil.pinned_penalty, pencil.pins])

    def _search_null_space(self) -> FloatArray:
        """Find the null space by inverse iteration on Q, with ever larger random blocks.

        Polynomials are tried as they are, since the rounding of Q would blur them.
        """
        size = len(self._diagonal)
        shift = sparse.eye_array(size, format="csr") * (SHIFT * self._diagonal.max())
        pencil = Pencil(shift, Penalty.without_null_space(self.square))
        factors = _factor(pencil, [pencil.pinned_gram, pencil.pinned_penalty])
        polynomials = _polynomials(size, POLYNOMIALS) * (self._diagonal > 0)[:, None]
        count = 8
        while count <= LARGEST_NULL_SPACE:
            block = np.random.default_rng(0).normal(size=(size, min(count, size)))
            for _ in range(3):
                block = linalg.qr(factors.solve(block), mode="economic")[0]
            span = linalg.qr(np.hstack([self._unread, polynomials, block]), mode="economic")[0]
            _, values, right = linalg.svd(np.linalg.qr(self.matrix @ span, mode="r"))
            basis = span @ right[np.count_nonzero(values > VANISHING * abs(self.matrix).max()) :].T
            if basis.shape[1] < count:
                return np.asarray(basis)
            count *= 4
        raise InputError(NEEDS_NULL_SPACE)


def _polynomials(size: int, count: int) -> FloatArray:
    return np.vander(np.linspace(-1, 1, size), count, increasing=True)


def _factor(pencil: Pencil, parts: list[Entries]) -> Cholesky:
    if (method := cheapest(pencil)).work(pencil) == np.inf:
        raise TooLargeError(f"L'L, of {pencil.size:,} unknowns, is too large to factor")
    try:
        return method(pencil, parts)
    except np.linalg.LinAlgError:
        raise InputError(NEEDS_NULL_SPACE) from None
